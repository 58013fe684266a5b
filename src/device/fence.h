/*
 * Keeps a freed block from reuse until the work queued before its free is done: by waiting for the
 * owning context and its peers, as the driver does, or by holding the block back.
 */
#pragma once

#include "device/device.h"

/* A block that the program has freed: of the context's heap, or the driver's and still charged. */
struct freed {
    struct context_ref owner;
    uint64_t bytes;
    uint32_t run; /* 0 for the driver's, which the rest describes */
    uint32_t kind;
    uint64_t address;
};

/*
 * Waits, and gives the block to the heap; while a capture is open, holds it back instead. On an
 * error the block stays as it was. On success, returns with the device locked, as do the next two.
 */
CUresult fence_free(struct freed freed);

/* Holds the block back until what its context and the peers have queued so far is done. */
CUresult fence_free_later(struct freed freed);

/* Holds the block back until what is now queued on `stream` is done. */
CUresult fence_free_after(struct freed freed, CUstream stream);

/* Gives the heap the held blocks whose work is done. The caller has `grow`, as for the next two. */
void fence_collect(struct context *context);

/* As above, but waits for them. */
void fence_drain(struct context *context);

void fence_bury(struct context *context);

/* Waits for one context's work. Fails without harm if a capture is open there. */
CUresult fence_context(struct context_ref ref);

/* As above: for the context and its peers, or for each of the device's contexts. */
CUresult fence_with_peers(struct context_ref owner);
void fence_device(struct device *device);

/* Records an event that stands for a context's wait. Leaves `*event` alone if it has died. */
CUresult fence_mark(struct context_ref ref, CUevent *event);

/* Destroys the event if `ask` finds its work done, or is NULL. Returns whether it did. */
bool fence_passed(struct context_ref ref, CUevent event, CUresult (*ask)(CUevent));

/* Waits for the blocks that a capture held back, if it is over. Returns with the device locked. */
void fence_catch_up(struct context *context);
