#include "device/fence.h"

#include "device/blocks.h"
#include "device/capture.h"
#include "device/context.h"

#include <string.h>

#define CAPTURE_OPEN CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED

struct held {
    struct freed freed; /* empty for an event that only a later entry's block waits for */
    uint64_t ticket;
    CUevent event;
    struct context_ref event_owner;
};

static struct held *queue_front(const struct held_queue *queue)
{
    return queue->head < queue->tail ? (struct held *)queue->items.data + queue->head : NULL;
}

static bool queue_reserve(struct held_queue *queue, uint32_t count)
{
    if (queue->head > queue->tail / 2) {
        queue->tail -= queue->head;
        memmove(queue->items.data, (struct held *)queue->items.data + queue->head,
                queue->tail * sizeof(struct held));
        queue->head = 0;
    }
    return !array_reserve(&queue->items, (queue->tail + count) * sizeof(struct held));
}

static void hold_locked(struct context *context, struct held_queue *queue, struct held held)
{
    held.ticket = context->tickets + 1;
    STORE(context->tickets, held.ticket);
    ((struct held *)queue->items.data)[queue->tail++] = held;
    context->held_bytes += held.freed.bytes;
}

static void release_locked(const struct freed *freed)
{
    if (likely(freed->run))
        heap_free(freed->owner.context->heap, freed->run);
    else if (freed->bytes)
        blocks_release_locked(freed->owner.context, freed->address, freed->bytes, freed->kind);
}

static void release_front_locked(struct context *context, struct held_queue *queue)
{
    const struct held *held = queue_front(queue);
    queue->head++;
    context->held_bytes -= held->freed.bytes;
    release_locked(&held->freed);
}

static CUresult synchronize(CUcontext handle)
{
    if (driver.cuCtxSynchronize_v2)
        return driver.cuCtxSynchronize_v2(handle);
    return IN_CONTEXT(handle, driver.cuCtxSynchronize());
}

static CUresult record(CUcontext handle, CUstream stream, CUevent *event)
{
    CUresult result = IN_CONTEXT(handle, driver.cuEventCreate(event, CU_EVENT_DISABLE_TIMING));
    if (result)
        return result;
    result =
        stream ? driver.cuEventRecord(*event, stream) : driver.cuCtxRecordEvent(handle, *event);
    if (result) {
        driver.cuEventDestroy_v2(*event);
        *event = NULL;
    }
    return result;
}

/* Waits for the context, or if `event` is given, records one that stands for the wait. */
static CUresult reach(struct context_ref ref, CUevent *event)
{
    struct context *context = ref.context;
    CUresult result = CUDA_SUCCESS;
    pthread_rwlock_rdlock(&context->device->gate);
    if (!context_ref_lives(ref))
        result = CUDA_SUCCESS; /* its work ended with it */
    else if (unlikely(capture_is_open(context)))
        result = CAPTURE_OPEN;
    else
        result = event ? record(context->handle, NULL, event) : synchronize(context->handle);
    if (unlikely(result) && driver_is_fatal(result))
        STORE(context->poisoned, true);
    pthread_rwlock_unlock(&context->device->gate);
    return result;
}

CUresult fence_context(struct context_ref ref)
{
    RELAXED;
    return reach(ref, NULL);
}

void fence_device(struct device *device)
{
    each_context (context, device)
        fence_context(context_ref(context));
}

/* The owner and then its peers. Returns how many. */
static uint32_t users_of(struct context_ref owner, struct context_ref users[MAX_DEVICES + 1])
{
    struct context *context = owner.context;
    users[0] = owner;
    if (likely(!LOAD(context->peer_count)))
        return 1;
    device_lock(context->device);
    uint32_t count = context->peer_count;
    memcpy(users + 1, context->peers, count * sizeof(*users));
    device_unlock(context->device);
    return count + 1;
}

CUresult fence_with_peers(struct context_ref owner)
{
    struct context_ref users[MAX_DEVICES + 1];
    CUresult result = CUDA_SUCCESS;
    RELAXED;
    for (uint32_t i = 0, count = users_of(owner, users); i < count; i++) {
        CUresult one = reach(users[i], NULL);
        /* A peer's fault is for the peer to report, and has ended its work. */
        if (one && (!i || !driver_is_fatal(one)) && (!result || result == CAPTURE_OPEN))
            result = one;
    }
    return result;
}

/* Waits for every context that it may, and frees the blocks that were waiting for just that. */
static CUresult fence_and_lock(struct context_ref owner)
{
    struct context *context = owner.context;
    uint64_t ticket = LOAD(context->tickets);
    CUresult result = fence_with_peers(owner);
    device_lock(context->device);
    for (const struct held *held; !result && context_ref_lives(owner) &&
                                  (held = queue_front(&context->unfenced)) &&
                                  held->ticket <= ticket;)
        release_front_locked(context, &context->unfenced);
    return result;
}

CUresult fence_free(struct freed freed)
{
    struct context *context = freed.owner.context;
    CUresult result = fence_and_lock(freed.owner);
    if (unlikely(freed.run && !context_ref_lives(freed.owner)))
        return CUDA_SUCCESS; /* the heap went with it */
    if (likely(!result)) {
        release_locked(&freed);
    } else if (result == CAPTURE_OPEN && queue_reserve(&context->unfenced, 1)) {
        hold_locked(context, &context->unfenced, (struct held){.freed = freed});
    } else {
        device_unlock(context->device);
        return result;
    }
    return CUDA_SUCCESS;
}

void fence_catch_up(struct context *context)
{
    device_lock(context->device);
    if (!queue_front(&context->unfenced))
        return;
    device_unlock(context->device);
    fence_and_lock(context_ref(context));
}

CUresult fence_mark(struct context_ref ref, CUevent *event)
{
    RELAXED;
    return driver.cuCtxRecordEvent ? reach(ref, event) : CUDA_ERROR_NOT_SUPPORTED;
}

bool fence_passed(struct context_ref ref, CUevent event, CUresult (*ask)(CUevent))
{
    bool done = true;
    RELAXED;
    pthread_rwlock_rdlock(&ref.context->device->gate);
    if (event && context_ref_lives(ref)) {
        CUresult result = ask ? ask(event) : CUDA_SUCCESS;
        done = !result || driver_is_fatal(result);
        if (driver_is_fatal(result))
            STORE(ref.context->poisoned, true);
        if (done)
            driver.cuEventDestroy_v2(event);
    }
    pthread_rwlock_unlock(&ref.context->device->gate);
    return done;
}

/* The block waits for all the events, since the queue is finished in order. */
static bool hold_and_lock(struct freed freed, struct held *events, uint32_t count)
{
    struct context *context = freed.owner.context;
    device_lock(context->device);
    if (!context_ref_lives(freed.owner) || !queue_reserve(&context->unfinished, count)) {
        device_unlock(context->device);
        return false;
    }
    events[count - 1].freed = freed;
    for (uint32_t i = 0; i < count; i++)
        hold_locked(context, &context->unfinished, events[i]);
    return true;
}

CUresult fence_free_later(struct freed freed)
{
    struct context_ref users[MAX_DEVICES + 1];
    struct held events[MAX_DEVICES + 1];
    uint32_t count = users_of(freed.owner, users), made = 0;
    for (; made < count; made++) {
        events[made] = (struct held){.event_owner = users[made]};
        if (fence_mark(users[made], &events[made].event))
            break;
    }
    if (made == count && hold_and_lock(freed, events, count))
        return CUDA_SUCCESS;
    while (made--)
        fence_passed(users[made], events[made].event, NULL);
    return fence_free(freed);
}

CUresult fence_free_after(struct freed freed, CUstream stream)
{
    struct context *context = context_of_stream(stream);
    /* Let the driver say what is wrong with the stream. */
    if (!context)
        return driver.cuStreamGetCtx(stream, &(CUcontext){0}) ?: CUDA_ERROR_INVALID_CONTEXT;
    CUcontext handle;
    struct held event = {.event_owner = context_ref(context)};
    CUresult result = driver.cuStreamGetCtx(stream, &handle);
    result = result ? result : record(handle, stream, &event.event);
    if (!result && hold_and_lock(freed, &event, 1))
        return CUDA_SUCCESS;
    if (!result)
        fence_passed(event.event_owner, event.event, NULL);
    /* With no event to be had, waiting keeps the same promise, or says what is wrong. */
    result = driver.cuStreamSynchronize(stream);
    return result ? result : fence_free(freed);
}

static void collect(struct context *context, CUresult (*ask)(CUevent))
{
    struct device *device = context->device;
    device_lock(device);
    uint64_t last = context->tickets;
    for (const struct held *front;
         (front = queue_front(&context->unfinished)) && front->ticket <= last;) {
        struct held held = *front;
        device_unlock(device);
        bool done = fence_passed(held.event_owner, held.event, ask);
        device_lock(device);
        if (!done)
            break;
        release_front_locked(context, &context->unfinished);
    }
    device_count_cache_locked(context);
    device_unlock(device);
}

void fence_collect(struct context *context)
{
    collect(context, driver.cuEventQuery);
}

void fence_drain(struct context *context)
{
    fence_catch_up(context);
    device_unlock(context->device);
    collect(context, driver.cuEventSynchronize);
}

void fence_bury(struct context *context)
{
    /* A stream of another context may still be using a block that is about to be unmapped. */
    collect(context, driver.cuEventSynchronize);
    device_lock(context->device);
    while (queue_front(&context->unfenced))
        release_front_locked(context, &context->unfenced);
    while (queue_front(&context->unfinished))
        release_front_locked(context, &context->unfinished);
    device_unlock(context->device);
}
