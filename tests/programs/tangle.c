/*
 * tangle STEPS: threads on two devices do everything at once, under a limit that they keep hitting.
 * Each checks the bytes of its own blocks. Meant for the sanitizers as much as for its own checks.
 */
#include "tests/programs/check.h"

enum { THREADS = 6, PLACES = 12 };

static uint64_t steps;
static CUcontext contexts[2];

struct place {
    CUdeviceptr address;
    uint32_t word;
    bool pooled;
};

static void fill(struct place *place, CUstream stream, uint64_t *seed)
{
    size_t size = 4 * random_size(seed, 24);
    *place = (struct place){.word = (uint32_t)random_next(seed), .pooled = random_below(seed, 2)};
    CUresult result = place->pooled ? cuMemAllocAsync(&place->address, size, stream)
                                    : cuMemAlloc(&place->address, size);
    CHECK(!result || result == CUDA_ERROR_OUT_OF_MEMORY);
    place->address = result ? 0 : place->address;
    if (!result)
        OK(cuMemsetD32Async(place->address, place->word, 1, stream));
}

static void empty(struct place *place, CUstream stream, uint64_t *seed)
{
    uint32_t word = 0;
    CUdeviceptr base;
    OK(cuMemcpyDtoHAsync(&word, place->address, sizeof(word), stream));
    OK(cuStreamSynchronize(stream));
    OK(cuMemGetAddressRange(&base, NULL, place->address + 3));
    CHECK(word == place->word && base == place->address);
    OK(cuMemsetD32Async(base, ~word, 1, stream));
    OK(place->pooled || random_below(seed, 2) ? cuMemFreeAsync(base, stream) : cuMemFree(base));
    place->address = 0;
}

static void meddle(int device, CUstream stream, uint64_t *seed)
{
    size_t room, total;
    CUgraph graph;
    CUcontext passing;
    CUdeviceptr address;
    switch (random_below(seed, 5)) {
    case 0:
        OK(cuMemGetInfo(&room, &total));
        break;
    case 1:
        OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
        if (!cuMemAlloc(&address, 4 * MIB))
            OK(cuMemFree(address));
        OK(cuStreamEndCapture(stream, &graph));
        OK(cuGraphDestroy(graph));
        break;
    case 2:
        if (!cuCtxEnablePeerAccess(contexts[!device], 0))
            OK(cuCtxDisablePeerAccess(contexts[!device]));
        break;
    case 3:
        if (!cuCtxCreate(&passing, NULL, 0, device)) {
            cuMemAlloc(&address, 4 * MIB);
            OK(cuCtxDestroy(passing));
        }
        break;
    default:
        if (!cuMemAlloc(&address, 4 * MIB)) {
            OK(cuIpcGetMemHandle(&(CUipcMemHandle){0}, address));
            OK(cuMemFree(address));
        }
    }
}

static void *work(void *argument)
{
    uint64_t seed = (size_t)argument;
    int device = (int)(seed % 2);
    struct place places[PLACES] = {0};
    CUstream stream;
    OK(cuCtxSetCurrent(contexts[device]));
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    for (uint64_t step = 0; step < steps; step++) {
        struct place *place = &places[random_below(&seed, PLACES)];
        (place->address ? empty : fill)(place, stream, &seed);
        if (!random_below(&seed, 20))
            meddle(device, stream, &seed);
    }
    for (struct place *place = places; place < places + PLACES; place++)
        if (place->address)
            empty(place, stream, &seed);
    return NULL;
}

int main(int count, char **words)
{
    CHECK(count == 2);
    size_t before, after, total;
    CUdeviceptr all;
    steps = number(words[1]);
    contexts[1] = use_device(1);
    contexts[0] = use_device(0);
    OK(cuMemGetInfo(&before, &total));
    on_threads(THREADS, work);
    OK(cuMemAlloc(&all, before));
    OK(cuMemGetInfo(&after, &total));
    CHECK(!after);
    return 0;
}
