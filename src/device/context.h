/* Finds our record of a CUDA context, making it on first sight, and follows contexts to their end.
 */
#pragma once

#include "device/device.h"

/* Each returns NULL if there is no usable context. A green context stands for its primary. */
struct context *context_current(void);
struct context *context_of(CUcontext handle);
struct context *context_of_stream(CUstream stream);

/* Whether this thread's last look-up, which gave `context`, was of a green context within it. */
bool context_was_green(const struct context *context);

/* By a block's `context`, which is not 0. */
struct context *context_at(uint16_t index);

static inline bool context_lives(const struct context *context)
{
    return LOAD(context->generation) & 1;
}

static inline struct context_ref context_ref(struct context *context)
{
    return (struct context_ref){context, LOAD(context->generation)};
}

static inline bool context_ref_lives(struct context_ref ref)
{
    return ref.generation & 1 && LOAD(ref.context->generation) == ref.generation;
}

/* Brackets a driver call that may destroy contexts: destroy, detach, release or reset. */
struct context_ending {
    struct device *device; /* NULL if none of ours can be affected */
    struct context *context;
    bool certain; /* if the call succeeds */
};

struct context_ending context_may_destroy(CUcontext handle, bool certain);
struct context_ending context_may_reset(int device, bool certain);
CUresult context_ended(struct context_ending ending, CUresult result);

/* After a green context has gone, which may have held the last reference to a primary. */
void context_check_primaries(void);
