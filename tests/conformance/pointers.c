/* How native, mapped, pooled and freed memory answer the pointer queries. */
#include "conformance.h"

#define ASK(name, address) ask(CU_POINTER_ATTRIBUTE_##name, address)

static uint64_t ask(CUpointer_attribute which, CUdeviceptr address)
{
    uint64_t value = 0;
    OK(cuPointerGetAttribute(&value, which, address));
    return value;
}

static void check_range(CUdeviceptr address, CUdeviceptr base, size_t size)
{
    CUdeviceptr found_base;
    size_t found_size;
    OK(cuMemGetAddressRange(&found_base, NULL, address));
    OK(cuMemGetAddressRange(NULL, &found_size, address));
    assert_int_equal(found_base, base);
    assert_int_equal(found_size, size);
}

TEST(a_native_pointer_names_its_block_and_context)
{
    CUdeviceptr block = allocate(1000), inside = block + 100;
    check_range(inside, block, 1000);
    assert_int_equal(ASK(RANGE_START_ADDR, inside), block);
    assert_int_equal(ASK(RANGE_SIZE, inside), 1000);
    assert_int_equal(ASK(CONTEXT, inside), (uintptr_t)use_device(0));
    assert_int_equal(ASK(MEMORY_TYPE, inside), CU_MEMORYTYPE_DEVICE);
    assert_int_equal(ASK(DEVICE_POINTER, inside), inside);
    assert_int_equal(ASK(ACCESS_FLAGS, inside), CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE);
    assert_true(ASK(IS_LEGACY_CUDA_IPC_CAPABLE, inside) && ASK(MAPPED, inside));
    assert_false(ASK(ALLOWED_HANDLE_TYPES, inside) || ASK(MEMPOOL_HANDLE, inside) ||
                 ASK(IS_MANAGED, inside));
}

TEST(only_mapped_memory_has_a_chunk_to_retain)
{
    CUmemGenericAllocationHandle chunk;
    OK(cuMemRetainAllocationHandle(&chunk, (void *)mapped(1)));
    FAILS(INVALID_VALUE, cuMemRetainAllocationHandle(&chunk, (void *)allocate(KIB)));
}

TEST(a_small_blocks_mapping_is_its_page)
{
    CUdeviceptr first = allocate(KIB), second = allocate(KIB);
    assert_int_equal(ASK(MAPPING_SIZE, second), 2 * MIB);
    assert_int_equal(ASK(MAPPING_BASE_ADDR, second), second - second % (2 * MIB));
    assert_int_equal(ASK(MEMORY_BLOCK_ID, first), ASK(MEMORY_BLOCK_ID, second));
}

TEST(a_mapped_pointer_names_its_chunk_and_reservation_but_no_context)
{
    size_t unit = granularity();
    CUdeviceptr start = mapped(2), inside = start + unit + 100;
    check_range(inside, start + unit, unit);
    assert_int_equal(ASK(RANGE_START_ADDR, inside), start);
    assert_int_equal(ASK(RANGE_SIZE, inside), 2 * unit);
    assert_int_equal(ASK(MAPPING_BASE_ADDR, inside), start + unit);
    assert_int_equal(ASK(ALLOWED_HANDLE_TYPES, inside), CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    assert_int_not_equal(ASK(BUFFER_ID, inside), ASK(BUFFER_ID, start));
    assert_false(ASK(CONTEXT, inside) || ASK(IS_LEGACY_CUDA_IPC_CAPABLE, inside));
}

TEST(a_pooled_pointer_names_its_pool_but_no_context)
{
    CUmemoryPool pool;
    CUdeviceptr block = allocate_on(NULL, KIB);
    OK(cuDeviceGetDefaultMemPool(&pool, 0));
    assert_int_equal(ASK(MEMPOOL_HANDLE, block), (uintptr_t)pool);
    assert_false(ASK(CONTEXT, block) || ASK(IS_LEGACY_CUDA_IPC_CAPABLE, block));
}

TEST(a_buffer_id_is_never_reused)
{
    CUdeviceptr block = allocate(KIB);
    uint64_t first = ASK(BUFFER_ID, block);
    OK(cuMemFree(block));
    assert_int_not_equal(ASK(BUFFER_ID, allocate(KIB)), first);
}

TEST(a_freed_pointer_fails_the_singular_query_and_zeroes_the_plural)
{
    CUpointer_attribute which[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_CONTEXT};
    unsigned type = 9;
    CUcontext context = use_device(0);
    CUdeviceptr block = allocate(4 * MIB);
    OK(cuMemFree(block));
    FAILS(INVALID_VALUE, cuPointerGetAttribute(&type, which[0], block));
    FAILS(NOT_FOUND, cuMemGetAddressRange(NULL, &(size_t){0}, block));
    OK(cuPointerGetAttributes(2, which, (void *[]){&type, &context}, block));
    assert_true(!type && !context);
}

TEST(only_native_memory_takes_the_sync_memops_flag)
{
    unsigned on = 1;
    CUdeviceptr block = allocate(KIB);
    OK(cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, block));
    assert_true(ASK(SYNC_MEMOPS, block));
    FAILS(NOT_SUPPORTED, cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, mapped(1)));
}

/* How many bytes the query writes; 0 if it is refused. Two fills, as a byte may match one. */
static size_t width_of(CUpointer_attribute which, CUdeviceptr address)
{
    size_t width = 0;
    for (int filler = 0xa5; filler <= 0xa6; filler++) {
        _Alignas(8) unsigned char bytes[32];
        memset(bytes, filler, sizeof bytes);
        if (cuPointerGetAttribute(bytes, which, address))
            return 0;
        for (size_t i = width; i < sizeof bytes; i++)
            width = bytes[i] == filler ? width : i + 1;
    }
    return width;
}

TEST(each_attribute_has_its_width)
{
    /* From CONTEXT, which is 1. A dash is one that device memory may refuse. */
    static const char *const expected = "848--484448848448888";
    CUdeviceptr blocks[] = {allocate(KIB), mapped(1), allocate_on(NULL, KIB)};
    for (size_t kind = 0; kind < COUNT(blocks); kind++) {
        char found[32] = "";
        for (size_t i = 0; expected[i]; i++)
            found[i] = expected[i] == '-' ? '-' : '0' + width_of(i + 1, blocks[kind]);
        assert_string_equal(found, expected);
    }
}
