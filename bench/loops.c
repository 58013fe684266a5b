/* The timed loops, as a library for worker.py: Python would cost more than what they measure. */
#include "base/basics.h"

#include <cuda.h>
#include <pthread.h>
#include <stdlib.h>

/* As PyTorch's pluggable allocators have them, and so RMM. */
struct allocator {
    void *(*alloc)(size_t size, int device, void *stream);
    void (*free)(void *address, size_t size, int device, void *stream);
};

void *plain_alloc(size_t size, int device, void *stream)
{
    (void)device, (void)stream;
    CUdeviceptr address;
    return cuMemAlloc(&address, size) ? NULL : (void *)address;
}

void plain_free(void *address, size_t size, int device, void *stream)
{
    (void)size, (void)device, (void)stream;
    cuMemFree((CUdeviceptr)address);
}

void *ordered_alloc(size_t size, int device, void *stream)
{
    (void)device;
    CUdeviceptr address;
    return cuMemAllocAsync(&address, size, stream) ? NULL : (void *)address;
}

void ordered_free(void *address, size_t size, int device, void *stream)
{
    (void)size, (void)device;
    cuMemFreeAsync((CUdeviceptr)address, stream);
}

/* Makes the device current, with a pool that keeps what is freed, as PyTorch's does. */
int use_device(int device)
{
    CUcontext context;
    CUmemoryPool pool;
    return cuInit(0) || cuDevicePrimaryCtxRetain(&context, device) || cuCtxSetCurrent(context) ||
           cuDeviceGetDefaultMemPool(&pool, device) ||
           cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
                                 &(cuuint64_t){UINT64_MAX});
}

/* Makes a real card as small as a test needs, by taking the rest. */
int leave_room(size_t room)
{
    size_t free, total;
    CUdeviceptr ballast;
    return cuMemGetInfo(&free, &total) || free <= room || cuMemAlloc(&ballast, free - room);
}

struct event {
    uint64_t size; /* 0 for a free */
    uint32_t block, stream;
};

struct replay {
    struct allocator allocator;
    const struct event *events;
    uint64_t count, blocks, passes;
    int device;
    int leaves_work; /* queues a write to each block, which nothing waits for */
    uint64_t best;   /* nanoseconds for the fastest pass; 0 if a request was refused */
};

enum { STREAMS = 8 };

struct block {
    void *address;
    uint64_t size;
};

static bool pass(const struct replay *replay, struct block *blocks, CUstream *streams)
{
    for (const struct event *event = replay->events; event < replay->events + replay->count;
         event++) {
        struct block *block = &blocks[event->block];
        CUstream stream = streams[event->stream];
        if (!event->size) {
            replay->allocator.free(block->address, block->size, replay->device, stream);
            continue;
        }
        *block = (struct block){replay->allocator.alloc(event->size, replay->device, stream),
                                event->size};
        if (!block->address)
            return false;
        if (replay->leaves_work)
            cuMemsetD8Async((CUdeviceptr)block->address, 0, 1, stream);
    }
    return true;
}

/* The events end by freeing all that they allocated. Stream 0 is the default one. */
void *replay(void *argument)
{
    struct replay *replay = argument;
    struct block *blocks = calloc(replay->blocks, sizeof(*blocks));
    CUstream streams[STREAMS] = {0};
    replay->best = use_device(replay->device) ? 0 : UINT64_MAX;
    for (int i = 1; i < STREAMS; i++)
        cuStreamCreate(&streams[i], CU_STREAM_NON_BLOCKING);
    for (uint64_t round = 0; round < replay->passes && replay->best; round++) {
        uint64_t start = clock_now();
        replay->best =
            pass(replay, blocks, streams) ? min_u64(replay->best, clock_now() - start) : 0;
    }
    free(blocks);
    return NULL;
}

/* Returns the nanoseconds that they took together. */
uint64_t replay_at_once(struct replay *replays, size_t count)
{
    pthread_t threads[count];
    uint64_t start = clock_now();
    for (size_t i = 0; i < count; i++)
        pthread_create(&threads[i], NULL, replay, &replays[i]);
    for (size_t i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    return clock_now() - start;
}

/* Allocates blocks and leaves them live. Returns false if one is refused. */
bool hold(const struct allocator *allocator, uint64_t count, uint64_t size)
{
    while (count--)
        if (!allocator->alloc(size, 0, NULL))
            return false;
    return true;
}

/* Nanoseconds to record one event for a context that has this many streams; 0 if it cannot. */
uint64_t time_context_event(int streams)
{
    enum { ROUNDS = 1000 };
    CUcontext context;
    CUevent event;
    if (cuCtxGetCurrent(&context) || cuEventCreate(&event, CU_EVENT_DISABLE_TIMING))
        return 0;
    while (streams--)
        cuStreamCreate(&(CUstream){0}, CU_STREAM_NON_BLOCKING);
    uint64_t start = clock_now();
    for (int round = 0; round < ROUNDS; round++)
        if (cuCtxRecordEvent(context, event))
            return 0;
    return (clock_now() - start) / ROUNDS;
}
