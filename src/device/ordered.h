/*
 * `full` mode: the stream-ordered calls on a device's default pool, served from a packed heap. The
 * pool's attributes, trim and access apply to our memory as to its own. Captures, other pools and
 * whatever we cannot serve go to the driver.
 */
#pragma once

#include "device/blocks.h"
#include "device/streams.h"

/* Made on first use, and never taken down: pool memory outlives contexts. */
struct ordered {
    struct context owner; /* of the heap; it has no handle, and is in no list */
    CUmemoryPool pool;
    /* The pool's settings, as last read. */
    bool current, reuses_when_done, inserts_waits;
    uint64_t threshold;
    uint64_t reserved_high, used_high;
    struct streams streams;
};

/* Returns false if the driver should serve it. `pool` is NULL for the device's current one. */
bool ordered_alloc(CUdeviceptr *address, size_t size, const CUmemoryPool *pool, CUstream stream);

/* `stream` is its number, or 0 if the block's work is known to be done. */
void ordered_free_and_unlock(struct device *device, struct block *block, uint8_t stream);

/* Unmaps idle chunks until at most `keep` bytes are mapped. */
void ordered_release(struct device *device, uint64_t keep, bool wait);

/* Each follows a call on a pool, and returns its result. */
CUresult ordered_reread(CUresult result);
CUresult ordered_attribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value,
                           CUresult result);
CUresult ordered_attribute_set(CUmemoryPool pool, CUmemPool_attribute attribute, CUresult result);
CUresult ordered_trimmed(CUmemoryPool pool, size_t keep, CUresult result);

/* Brackets the program's wait for a stream, for a context, or with neither, for an event. */
bool ordered_may_wait(struct seal *seal, CUstream stream, const CUcontext *context);
CUresult ordered_waited(const struct seal *seal, CUresult result);

#define WAIT_FOR(stream, context, call)                                                  \
    ({                                                                                   \
        struct seal seal;                                                                \
        ordered_may_wait(&seal, stream, context) ? ordered_waited(&seal, call) : (call); \
    })
