/*
 * An ordinary user of the runtime, which test_runtime.py runs one check at a time on two 1 GiB
 * devices. It is built against each version's own headers, so it also holds the stand-in to both
 * ABIs.
 */
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MIB ((size_t)1 << 20)
#define EXPECT(condition) expect(condition, #condition, __LINE__)
#define GIVES(status, call) EXPECT((call) == (status))
#define OK(call) GIVES(cudaSuccess, call)

static void expect(int holds, const char *text, int line)
{
    if (holds)
        return;
    fprintf(stderr, "line %d: %s (last error: %s)\n", line, text,
            cudaGetErrorName(cudaPeekAtLastError()));
    exit(1);
}

static size_t free_bytes(void)
{
    size_t bytes, total;

    OK(cudaMemGetInfo(&bytes, &total));
    return bytes;
}

static void *allocate(size_t size)
{
    void *block;

    OK(cudaMalloc(&block, size));
    return block;
}

static char first_byte(const void *block)
{
    char byte;

    OK(cudaMemcpy(&byte, block, 1, cudaMemcpyDefault));
    return byte;
}

static void launch(unsigned threads, cudaStream_t stream, cudaError_t expected)
{
    GIVES(expected, cudaLaunchKernel(launch, (dim3){1, 1, 1}, (dim3){threads, 1, 1}, 0, 0, stream));
}

static int attribute(enum cudaDeviceAttr name)
{
    int value;

    OK(cudaDeviceGetAttribute(&value, name, 1));
    return value;
}

static int primary_is_active(int device)
{
    __typeof__(cuDevicePrimaryCtxGetState) *get_state;
    unsigned flags;
    int active;

    OK(cudaGetDriverEntryPointByVersion("cuDevicePrimaryCtxGetState", (void **)&get_state, 12000,
                                        cudaEnableDefault, NULL));
    GIVES(CUDA_SUCCESS, get_state(device, &flags, &active));
    return active;
}

static void check_loading(void)
{
    int version;

    OK(cudaRuntimeGetVersion(&version));
    EXPECT(version / 1000 == CUDART_VERSION / 1000);
    EXPECT(!dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD));
    OK(cudaDriverGetVersion(&version));
    EXPECT(version >= CUDART_VERSION && dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD));
}

static void check_properties(void)
{
    struct {
        struct cudaDeviceProp device;
        char guard;
    } out;

    memset(&out, 1, sizeof out);
    OK(cudaGetDeviceProperties(&out.device, 1));
    EXPECT(out.device.totalGlobalMem == 1024 * MIB && out.device.warpSize == 32);
    EXPECT(out.device.major == attribute(cudaDevAttrComputeCapabilityMajor));
    EXPECT(out.device.multiProcessorCount == attribute(cudaDevAttrMultiProcessorCount));
    EXPECT(out.device.pciBusID == attribute(cudaDevAttrPciBusId));
    EXPECT((int)out.device.sharedMemPerBlockOptin ==
           attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin));
    EXPECT(out.device.memoryPoolsSupported == 1 && out.device.ipcEventSupported == 1);
    EXPECT(out.device.reserved[sizeof out.device.reserved / sizeof(int) - 1] == 0);
    EXPECT(out.guard == 1);
    GIVES(cudaErrorInvalidDevice, cudaGetDeviceProperties(&out.device, 2));
}

static void *expect_fresh_thread(void *unused)
{
    int device;

    OK(cudaPeekAtLastError());
    OK(cudaGetDevice(&device));
    EXPECT(device == 0);
    return unused;
}

static void check_contexts(void)
{
    pthread_t thread;
    int device;

    OK(cudaGetDevice(&device));
    EXPECT(device == 0 && !primary_is_active(0));
    OK(cudaSetDevice(1));
    GIVES(cudaErrorInvalidDevice, cudaSetDevice(2));
    OK(cudaGetDevice(&device));
    EXPECT(device == 1 && primary_is_active(1) && !primary_is_active(0));
    EXPECT(!pthread_create(&thread, NULL, expect_fresh_thread, NULL));
    pthread_join(thread, NULL);
}

static void check_reset(void)
{
    launch(1, 0, cudaSuccess);

    size_t before = free_bytes();

    allocate(64 * MIB);
    OK(cudaDeviceReset());
    EXPECT(!primary_is_active(0));
    launch(1, 0, cudaSuccess);
    EXPECT(free_bytes() == before);
}

static void check_memory(void)
{
    size_t before = free_bytes();
    void *block = allocate(64 * MIB), *other;

    EXPECT(free_bytes() == before - 64 * MIB && !allocate(0));
    GIVES(cudaErrorMemoryAllocation, cudaMalloc(&other, before));
    OK(cudaFree(block));
    EXPECT(free_bytes() == before);
    GIVES(cudaErrorMemoryAllocation, cudaGetLastError());
    OK(cudaGetLastError());
    GIVES(cudaErrorInvalidValue, cudaFree(block));
    EXPECT(!strcmp(cudaGetErrorString(cudaErrorMemoryAllocation), "out of memory"));
}

static void check_copies(void)
{
    char text[] = "abcdef", *one = allocate(MIB), *two = allocate(MIB);
    size_t pitch;

    OK(cudaMemcpy(one, text, sizeof text, cudaMemcpyHostToDevice));
    OK(cudaMemset(one + 1, 'X', 2));
    OK(cudaMemcpyAsync(two, one, sizeof text, cudaMemcpyDeviceToDevice, 0));
    OK(cudaMemcpy(text, two, sizeof text, cudaMemcpyDeviceToHost));
    EXPECT(!strcmp(text, "aXXdef"));
    GIVES(cudaErrorInvalidMemcpyDirection, cudaMemcpy(one, two, 1, 9));

    OK(cudaMallocPitch((void **)&one, &pitch, 3, 2));
    OK(cudaMemcpy2D(one, pitch, text, 3, 3, 2, cudaMemcpyHostToDevice));
    EXPECT(first_byte(one + pitch) == 'd');
    GIVES(cudaErrorInvalidPitchValue, cudaMemcpy2D(one, pitch, text, 2, 3, 2, cudaMemcpyDefault));
}

static void check_arrays(void)
{
    struct cudaChannelFormatDesc format =
        cudaCreateChannelDesc(32, 32, 0, 0, cudaChannelFormatKindFloat);
    size_t before = free_bytes();
    cudaArray_t array;

    OK(cudaMallocArray(&array, &format, 1024, 1024, 0));
    EXPECT(free_bytes() == before - 8 * MIB);
    OK(cudaFreeArray(array));
    EXPECT(free_bytes() == before);
}

static enum cudaMemoryType type_of(const void *pointer)
{
    struct cudaPointerAttributes attributes;

    OK(cudaPointerGetAttributes(&attributes, pointer));
    return attributes.type;
}

static void check_pointers(void)
{
    void *pinned, *managed;

    OK(cudaMallocHost(&pinned, MIB));
    OK(cudaMallocManaged(&managed, MIB, cudaMemAttachGlobal));
    EXPECT(type_of(allocate(MIB)) == cudaMemoryTypeDevice);
    EXPECT(type_of(pinned) == cudaMemoryTypeHost);
    EXPECT(type_of(managed) == cudaMemoryTypeManaged);
    EXPECT(type_of(&pinned) == cudaMemoryTypeUnregistered);
#if CUDART_VERSION < 13000
    OK(cudaMemPrefetchAsync(managed, MIB, 1, 0));
#else
    OK(cudaMemPrefetchAsync(managed, MIB, (struct cudaMemLocation){cudaMemLocationTypeDevice, 1}, 0,
                            0));
#endif
}

static void count_call(void *calls)
{
    ++*(int *)calls;
}

static void check_streams(void)
{
    unsigned long long id, expected;
    int calls = 0;

    launch(32, 0, cudaSuccess);
    OK(cudaLaunchHostFunc(0, count_call, &calls));
    OK(cudaStreamSynchronize(0));
    EXPECT(calls == 1);
    OK(cudaStreamGetId(0, &id));
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
    OK(cudaStreamGetId(cudaStreamPerThread, &expected));
#else
    OK(cudaStreamGetId(cudaStreamLegacy, &expected));
#endif
    EXPECT(id == expected);
    launch(0, 0, cudaErrorInvalidConfiguration);
}

static void check_pools(void)
{
    cudaMemPool_t pool;
    size_t used;
    void *block;

    OK(cudaMallocAsync(&block, 4 * MIB, 0));
    OK(cudaDeviceGetDefaultMemPool(&pool, 0));
    OK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &used));
    EXPECT(used == 4 * MIB);
    OK(cudaFreeAsync(block, 0));
}

static void check_graphs(void)
{
    char *block = allocate(MIB);
    enum cudaStreamCaptureStatus state;
    cudaGraphExec_t instance;
    cudaStream_t stream;
    cudaGraph_t graph;

    OK(cudaMemset(block, 1, MIB));
    OK(cudaStreamCreate(&stream));
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    launch(32, stream, cudaSuccess);
    OK(cudaMemsetAsync(block, 2, MIB, stream));
#if CUDART_VERSION < 13000
    OK(cudaStreamGetCaptureInfo(stream, &state, NULL, NULL, NULL, NULL));
#else
    OK(cudaStreamGetCaptureInfo(stream, &state, NULL, NULL, NULL, NULL, NULL));
#endif
    EXPECT(state == cudaStreamCaptureStatusActive);
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphInstantiate(&instance, graph, 0));
    EXPECT(first_byte(block) == 1);
    OK(cudaGraphLaunch(instance, stream));
    OK(cudaStreamSynchronize(stream));
    EXPECT(first_byte(block) == 2);
}

static void check_peers(void)
{
    char *here = allocate(MIB), *there;

    OK(cudaMemset(here, 7, MIB));
    OK(cudaDeviceEnablePeerAccess(1, 0));
    GIVES(cudaErrorPeerAccessAlreadyEnabled, cudaDeviceEnablePeerAccess(1, 0));
    OK(cudaDeviceSynchronize());
    OK(cudaSetDevice(1));
    there = allocate(MIB);
    OK(cudaMemcpyPeer(there, 1, here, 0, MIB));
    OK(cudaDeviceSynchronize());
    EXPECT(first_byte(there) == 7);
}

#define CHECK(name)         \
    {                       \
#name, check_##name \
    }
static const struct {
    const char *name;
    void (*run)(void);
} checks[] = {
    CHECK(loading), CHECK(properties), CHECK(contexts), CHECK(reset), CHECK(memory), CHECK(copies),
    CHECK(arrays),  CHECK(pointers),   CHECK(streams),  CHECK(pools), CHECK(graphs), CHECK(peers),
};

int main(int argc, char **argv)
{
    for (size_t i = 0; argc == 2 && i < sizeof checks / sizeof *checks; i++) {
        if (!strcmp(argv[1], checks[i].name)) {
            checks[i].run();
            return 0;
        }
    }
    fputs("usage: probe CHECK\n", stderr);
    return 2;
}
