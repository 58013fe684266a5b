/* Memory shared between processes. */
#include <unistd.h>

#include "conformance.h"

#define POSIX_FILE CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR

static CUipcMemHandle handle_of(CUdeviceptr address)
{
    CUipcMemHandle handle = {""};
    OK(cuIpcGetMemHandle(&handle, address));
    return handle;
}

static CUresult open_handle(CUdeviceptr *address, CUipcMemHandle handle)
{
    return cuIpcOpenMemHandle(address, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
}

PARTNER(open_twice_and_answer)
{
    CUipcMemHandle handle;
    CUdeviceptr first, second, base;
    hear(PARTNER_SOCKET, &handle, sizeof handle);
    OK(open_handle(&first, handle));
    OK(open_handle(&second, handle));
    assert_int_equal(first, second);
    OK(cuMemGetAddressRange(&base, NULL, first + 100));
    assert_int_equal(base, first);
    FAILS(INVALID_VALUE, cuMemFree(first));
    OK(cuIpcCloseMemHandle(first));
    set_word(first + 4, word_at(first) + 1);
    OK(cuIpcCloseMemHandle(first));
    FAILS(INVALID_VALUE, cuIpcCloseMemHandle(first));
}

TEST(another_process_opens_a_native_block_at_its_first_byte)
{
    allocate(KIB);
    CUdeviceptr blocks[] = {allocate(KIB), allocate(3 * MIB)};
    for (size_t i = 0; i < COUNT(blocks); i++) {
        set_word(blocks[i], 41);
        CUipcMemHandle handle = handle_of(blocks[i] + 512);
        struct partner partner = partner_start("open_twice_and_answer");
        tell(partner.socket, &handle, sizeof handle, -1);
        partner_finish(partner);
        assert_int_equal(word_at(blocks[i] + 4), 42);
    }
}

TEST(a_handle_stands_for_one_allocation)
{
    CUdeviceptr block = allocate(4 * MIB);
    CUipcMemHandle first = handle_of(block), interior = handle_of(block + KIB);
    assert_memory_equal(&first, &interior, sizeof first);
    OK(cuMemFree(block));
    CUipcMemHandle later = handle_of(allocate(4 * MIB));
    assert_memory_not_equal(&first, &later, sizeof first);
}

TEST(the_exporter_cannot_open_its_own_handle)
{
    FAILS(INVALID_CONTEXT, open_handle(&(CUdeviceptr){0}, handle_of(allocate(KIB))));
}

TEST(only_native_memory_has_a_legacy_handle)
{
    CUipcMemHandle handle;
    FAILS(INVALID_VALUE, cuIpcGetMemHandle(&handle, mapped(1)));
    FAILS(INVALID_VALUE, cuIpcGetMemHandle(&handle, allocate_on(NULL, KIB)));
}

static int export(CUmemGenericAllocationHandle chunk)
{
    int file;
    OK(cuMemExportToShareableHandle(&file, chunk, POSIX_FILE, 0));
    return file;
}

PARTNER(export_a_chunk_and_exit)
{
    CUmemGenericAllocationHandle chunk = new_chunk(granularity());
    CUdeviceptr start = reserve(granularity());
    map_at(start, chunk);
    set_word(start + 8, 13);
    tell(PARTNER_SOCKET, "", 1, export(chunk));
}

TEST(a_descriptor_carries_a_chunk_beyond_its_makers_death)
{
    CUmemGenericAllocationHandle chunk;
    CUdeviceptr start = reserve(granularity());
    struct partner partner = partner_start("export_a_chunk_and_exit");
    int file = hear(partner.socket, &(char){0}, 1);
    partner_finish(partner);
    OK(cuMemImportFromShareableHandle(&chunk, (void *)(intptr_t)file, POSIX_FILE));
    close(file);
    map_at(start, chunk);
    assert_int_equal(word_at(start + 8), 13);
}

TEST(an_open_descriptor_keeps_the_memory)
{
    size_t size = 16 * granularity(), before = free_memory();
    CUmemGenericAllocationHandle chunk = new_chunk(size);
    int file = export(chunk);
    OK(cuMemRelease(chunk));
    assert_true(before - free_memory() >= size);
    close(file);
    assert_true(before - free_memory() < size);
}

TEST(a_chunk_is_exportable_only_if_made_so)
{
    CUmemGenericAllocationHandle chunk;
    CUmemAllocationProp properties = chunk_properties();
    properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_NONE;
    OK(cuMemCreate(&chunk, granularity(), &properties, 0));
    FAILS(INVALID_VALUE, cuMemExportToShareableHandle(&(int){0}, chunk, POSIX_FILE, 0));
}
