/* The ordering of work, and faults. */
#include <cudaTypedefs.h>

#include "conformance.h"

static CUdeviceptr zeroed_word(void)
{
    CUdeviceptr word = allocate(KIB);
    set_word(word, 0);
    return word;
}

TEST(the_legacy_stream_waits_for_blocking_streams_only)
{
    CUdeviceptr word = zeroed_word();
    set_word_slowly(new_stream(CU_STREAM_DEFAULT), word, 1);
    assert_int_equal(word_at(word), 1);
    set_word_slowly(new_stream(CU_STREAM_NON_BLOCKING), word, 2);
    assert_int_equal(word_at(word), 1);
    OK(cuCtxSynchronize());
    assert_int_equal(word_at(word), 2);
}

TEST(a_blocking_stream_waits_for_the_legacy_stream)
{
    CUdeviceptr word = zeroed_word();
    CUstream stream = new_stream(CU_STREAM_DEFAULT);
    set_word_slowly(NULL, word, 1);
    OK(cuMemsetD32Async(word, 2, 1, stream));
    OK(cuStreamSynchronize(stream));
    assert_int_equal(word_at(word), 2);
}

TEST(an_event_is_not_ready_at_first_and_polling_ends)
{
    CUdeviceptr word = zeroed_word();
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    CUevent event = new_event();
    OK(cuEventQuery(event));
    set_word_slowly(stream, word, 1);
    OK(cuEventRecord(event, stream));
    FAILS(NOT_READY, cuEventQuery(event));
    while (cuEventQuery(event) == CUDA_ERROR_NOT_READY)
        continue;
    assert_int_equal(word_at(word), 1);
}

TEST(an_event_orders_two_streams)
{
    CUdeviceptr word = zeroed_word();
    CUstream first = new_stream(CU_STREAM_NON_BLOCKING),
             second = new_stream(CU_STREAM_NON_BLOCKING);
    CUevent event = new_event();
    set_word_slowly(first, word, 5);
    OK(cuEventRecord(event, first));
    OK(cuStreamWaitEvent(second, event, 0));
    OK(cuEventDestroy(event));
    OK(cuMemcpyDtoDAsync(word + 4, word, 4, second));
    OK(cuStreamSynchronize(second));
    assert_int_equal(word_at(word + 4), 5);
}

TEST(work_outlives_its_stream_and_ids_are_not_reused)
{
    unsigned long long old_id, new_id;
    CUdeviceptr word = zeroed_word();
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    OK(cuStreamGetId(stream, &old_id));
    set_word_slowly(stream, word, 3);
    OK(cuStreamDestroy(stream));
    OK(cuStreamGetId(new_stream(CU_STREAM_NON_BLOCKING), &new_id));
    assert_int_not_equal(old_id, new_id);
    assert_int_equal(word_at(word), 0);
    OK(cuCtxSynchronize());
    assert_int_equal(word_at(word), 3);
}

static CUresult get_own_stream_id(void *id)
{
    return cuStreamGetId(CU_STREAM_PER_THREAD, id);
}

TEST(a_per_thread_call_takes_null_for_the_threads_own_stream)
{
    PFN_cuStreamGetId_v12000_ptsz get_id =
        resolve("cuStreamGetId", 12000, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
    unsigned long long by_null, mine, theirs, legacy;
    OK(get_id(NULL, &by_null));
    OK(get_own_stream_id(&mine));
    OK(on_another_thread(get_own_stream_id, &theirs));
    OK(cuStreamGetId(NULL, &legacy));
    assert_true(by_null == mine && mine != theirs && mine != legacy);
}

static void double_word(void *word)
{
    *(uint32_t *)word *= 2;
}

TEST(a_host_function_runs_in_its_turn)
{
    uint32_t *word;
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    OK(cuMemAllocHost((void **)&word, sizeof *word));
    set_word_slowly(stream, (CUdeviceptr)word, 21);
    OK(cuLaunchHostFunc(stream, double_word, word));
    OK(cuStreamSynchronize(stream));
    assert_int_equal(*word, 42);
}

TEST(a_pageable_source_may_change_once_the_copy_call_returns)
{
    uint32_t source = 8;
    CUdeviceptr word = zeroed_word();
    set_word_slowly(NULL, word, 1);
    OK(cuMemcpyHtoDAsync(word, &source, sizeof source, NULL));
    *(volatile uint32_t *)&source = 9;
    assert_int_equal(word_at(word), 8);
}

TEST(a_context_event_covers_non_blocking_streams_and_can_gate_them)
{
    PFN_cuCtxRecordEvent_v12050 record = resolve("cuCtxRecordEvent", 12050, 0);
    PFN_cuCtxWaitEvent_v12050 wait = resolve("cuCtxWaitEvent", 12050, 0);
    CUcontext context = use_device(0);
    CUdeviceptr word = zeroed_word();
    CUevent event = new_event();
    set_word_slowly(new_stream(CU_STREAM_NON_BLOCKING), word, 4);
    OK(record(context, event));
    FAILS(NOT_READY, cuEventQuery(event));
    OK(wait(context, event));
    assert_int_equal(word_at(word), 4);
    OK(cuEventSynchronize(event));
}

TEST(a_null_function_cannot_be_launched)
{
    FAILS(INVALID_HANDLE, cuLaunchKernel(NULL, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
}

TEST(a_fault_sticks_to_the_context)
{
    CUdeviceptr block = allocate(KIB);
    set_word_slowly(NULL, 512, 1);
    FAILS(ILLEGAL_ADDRESS, cuCtxSynchronize());
    FAILS(ILLEGAL_ADDRESS, cuCtxSynchronize());
    FAILS(ILLEGAL_ADDRESS, cuMemFree(block));
    FAILS(ILLEGAL_ADDRESS, cuMemAlloc(&block, KIB));
}

TEST(free_reports_a_fault_in_the_work_that_it_waits_for)
{
    CUdeviceptr block = allocate(4 * MIB);
    set_word_slowly(NULL, 512, 1);
    FAILS(ILLEGAL_ADDRESS, cuMemFree(block));
}
