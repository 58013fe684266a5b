/* Two devices: access, copies between them, and the wait in free. */
#include "conformance.h"

struct pair {
    CUcontext near_context, far_context;
    CUdeviceptr near, far; /* on device 0, which is left current, and on device 1 */
};

static struct pair new_pair(CUdeviceptr (*make)(size_t), size_t size)
{
    struct pair pair = {use_device(0), second_device(), .near = make(size)};
    set_word(pair.near, 7);
    use_device(1);
    pair.far = make(size);
    set_word(pair.far, 0);
    use_device(0);
    return pair;
}

/* Also clears the word, for the next copy. */
static void check_arrival(struct pair pair)
{
    OK(cuCtxSynchronize());
    use_device(1);
    assert_int_equal(word_at(pair.far), 7);
    set_word(pair.far, 0);
    use_device(0);
}

enum { PLAIN_FORMS = 5 };

static CUresult plain_copy(struct pair pair, int form)
{
#define RECTANGLE                                                                   \
    .srcMemoryType = CU_MEMORYTYPE_DEVICE, .srcDevice = pair.near, .srcPitch = 512, \
    .dstMemoryType = CU_MEMORYTYPE_DEVICE, .dstDevice = pair.far, .dstPitch = 512,  \
    .WidthInBytes = 4, .Height = 2
    switch (form) {
    case 0:
        return cuMemcpy(pair.far, pair.near, 4);
    case 1:
        return cuMemcpyDtoD(pair.far, pair.near, 4);
    case 2:
        return cuMemcpyAsync(pair.far, pair.near, 4, NULL);
    case 3:
        return cuMemcpy2D(&(CUDA_MEMCPY2D){RECTANGLE});
    default:
        return cuMemcpy3D(&(CUDA_MEMCPY3D){RECTANGLE, .srcHeight = 2, .dstHeight = 2, .Depth = 1});
    }
}

static void check_plain_copies(struct pair pair)
{
    for (int form = 0; form < PLAIN_FORMS; form++) {
        OK(plain_copy(pair, form));
        check_arrival(pair);
    }
}

TEST(plain_copies_between_devices_work_on_native_memory)
{
    check_plain_copies(new_pair(allocate, 4 * KIB));
}

TEST(plain_copies_between_devices_need_a_grant_on_mapped_memory)
{
    struct pair pair = new_pair(mapped, 1);
    for (int form = 0; form < PLAIN_FORMS; form++)
        FAILS(INVALID_VALUE, plain_copy(pair, form));
    OK(grant(pair.far, granularity(), 0));
    check_plain_copies(pair);
}

TEST(peer_copies_need_no_grant)
{
    struct pair pair = new_pair(mapped, 1);
    OK(cuMemcpyPeer(pair.far, pair.far_context, pair.near, pair.near_context, 4));
    check_arrival(pair);
    OK(cuMemcpy3DPeer(&(CUDA_MEMCPY3D_PEER){RECTANGLE, .srcContext = pair.near_context,
                                            .dstContext = pair.far_context, .srcHeight = 2,
                                            .dstHeight = 2, .Depth = 1}));
    check_arrival(pair);
}

TEST(enabling_peer_access_has_its_codes)
{
    CUcontext second = second_device();
    FAILS(PEER_ACCESS_NOT_ENABLED, cuCtxDisablePeerAccess(second));
    FAILS(INVALID_VALUE, cuCtxEnablePeerAccess(second, 1));
    OK(cuCtxEnablePeerAccess(second, 0));
    FAILS(PEER_ACCESS_ALREADY_ENABLED, cuCtxEnablePeerAccess(second, 0));
    OK(cuCtxDisablePeerAccess(second));
}

TEST(peer_access_is_one_way)
{
    struct pair pair = new_pair(allocate, KIB);
    OK(cuCtxEnablePeerAccess(pair.far_context, 0));
    set_word_slowly(NULL, pair.far, 7);
    check_arrival(pair);
    use_device(1);
    set_word_slowly(NULL, pair.near, 1);
    FAILS(ILLEGAL_ADDRESS, cuCtxSynchronize());
}

static void check_peer_access_misses(struct pair pair)
{
    OK(cuCtxEnablePeerAccess(pair.far_context, 0));
    set_word_slowly(NULL, pair.far, 1);
    FAILS(ILLEGAL_ADDRESS, cuCtxSynchronize());
}

static CUdeviceptr pooled(size_t size)
{
    return allocate_on(NULL, size);
}

TEST(peer_access_does_not_cover_mapped_memory)
{
    check_peer_access_misses(new_pair(mapped, 1));
}

TEST(peer_access_does_not_cover_pools)
{
    check_peer_access_misses(new_pair(pooled, KIB));
}

TEST(a_pools_grant_covers_its_earlier_blocks)
{
    struct pair pair = new_pair(pooled, KIB);
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, 0}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemoryPool pool;
    OK(cuDeviceGetDefaultMemPool(&pool, 1));
    OK(cuMemPoolSetAccess(pool, &access, 1));
    set_word_slowly(NULL, pair.far, 7);
    check_arrival(pair);
}

TEST(free_waits_for_a_peer_with_access)
{
    struct pair pair = new_pair(allocate, 4 * MIB);
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    OK(cuCtxEnablePeerAccess(pair.far_context, 0));
    set_word_slowly(stream, pair.far, 1);
    use_device(1);
    OK(cuMemFree(pair.far));
    OK(cuStreamQuery(stream));
}
