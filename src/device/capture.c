#include "device/capture.h"

#include "device/cache.h"
#include "device/context.h"
#include "device/ipc.h"
#include "trace/file.h"

struct capture {
    uint64_t serial;
    CUstream stream;
    struct context *context;
    uint32_t thread;
    CUstreamCaptureMode mode;
};

static struct {
    pthread_mutex_t lock;
    struct array list; /* oldest first */
    uint32_t count;
    uint64_t serials;
    uint64_t oldest; /* the lowest open serial, or UINT64_MAX */
} captures = {.lock = PTHREAD_MUTEX_INITIALIZER, .oldest = UINT64_MAX};

static struct capture *capture_at(uint32_t index)
{
    return (struct capture *)captures.list.data + index;
}

bool capture_any(void)
{
    return LOAD(captures.count);
}

bool capture_is_open(const struct context *context)
{
    return LOAD(context->captures) || LOAD(captures.oldest) <= LOAD(context->joined_serial);
}

bool capture_has_stream(CUstream stream)
{
    CUstreamCaptureStatus status;
    return unlikely(capture_any()) &&
           (driver.cuStreamIsCapturing(stream, &status) || status != CU_STREAM_CAPTURE_STATUS_NONE);
}

bool capture_restricts_thread(void)
{
    if (likely(!capture_any()))
        return false;
    CUstreamCaptureMode mode = driver_relax();
    driver_restore(&mode);
    bool restricted = false;
    pthread_mutex_lock(&captures.lock);
    for (struct capture *open = capture_at(0); open < capture_at(captures.count); open++) {
        if (open->thread == trace_thread())
            restricted |= open->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
        else
            restricted |= open->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
                          mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
    }
    pthread_mutex_unlock(&captures.lock);
    return restricted && mode != CU_STREAM_CAPTURE_MODE_RELAXED;
}

struct context *capture_may_begin(CUstream stream)
{
    struct context *context = context_of_stream(stream);
    if (context)
        pthread_rwlock_wrlock(&context->device->gate);
    return context;
}

CUresult capture_began(struct context *context, CUstream stream, CUstreamCaptureMode mode,
                       CUresult result)
{
    if (!context)
        return result;
    pthread_mutex_lock(&captures.lock);
    if (!result) {
        /* If it cannot be listed it is never struck off, which holds blocks back but is safe. */
        STORE(context->captures, context->captures + 1);
        if (!array_reserve(&captures.list, (captures.count + 1) * sizeof(struct capture))) {
            *capture_at(captures.count) =
                (struct capture){++captures.serials, stream, context, trace_thread(), mode};
            STORE(captures.count, captures.count + 1);
            STORE(captures.oldest, capture_at(0)->serial);
        }
    }
    pthread_mutex_unlock(&captures.lock);
    pthread_rwlock_unlock(&context->device->gate);
    return result;
}

struct context *capture_may_spread(CUstream stream)
{
    if (likely(!capture_any()))
        return NULL;
    struct context *context = context_of_stream(stream);
    /* A wait within the only capture's own context changes nothing. */
    if (!context || LOAD(context->captures) == LOAD(captures.count))
        return NULL;
    pthread_rwlock_wrlock(&context->device->gate);
    return context;
}

CUresult capture_spread(struct context *context, CUstream stream, CUresult result)
{
    if (!context)
        return result;
    if (!result && capture_has_stream(stream)) {
        pthread_mutex_lock(&captures.lock);
        STORE(context->joined_serial, captures.serials);
        pthread_mutex_unlock(&captures.lock);
    }
    pthread_rwlock_unlock(&context->device->gate);
    return result;
}

/* Strikes off the capture with this serial, or all those of this context. */
static void strike_off(uint64_t serial, const struct context *context)
{
    pthread_mutex_lock(&captures.lock);
    uint32_t kept = 0;
    for (struct capture *open = capture_at(0); open < capture_at(captures.count); open++) {
        if (open->serial == serial || open->context == context)
            STORE(open->context->captures, open->context->captures - 1);
        else
            *capture_at(kept++) = *open;
    }
    STORE(captures.count, kept);
    STORE(captures.oldest, kept ? capture_at(0)->serial : UINT64_MAX);
    pthread_mutex_unlock(&captures.lock);
}

uint64_t capture_on(CUstream stream)
{
    if (likely(!capture_any()))
        return 0;
    const struct context *context = stream == CU_STREAM_PER_THREAD ? context_current() : NULL;
    uint64_t serial = 0;
    pthread_mutex_lock(&captures.lock);
    for (struct capture *open = capture_at(0); open < capture_at(captures.count); open++)
        if (!serial && open->stream == stream &&
            (!context || (open->context == context && open->thread == trace_thread())))
            serial = open->serial;
    pthread_mutex_unlock(&captures.lock);
    return serial;
}

CUresult capture_abandoned(uint64_t serial, CUresult result)
{
    if (serial && !result) {
        strike_off(serial, NULL);
        cache_after_capture();
        ipc_after_capture();
    }
    return result;
}

CUresult capture_ended(CUstream stream, CUresult result)
{
    /* An end can fail and still close the capture, or fail and leave it open. */
    uint64_t serial = capture_on(stream);
    if (serial && (!result || !capture_has_stream(stream)))
        capture_abandoned(serial, CUDA_SUCCESS);
    return result;
}

void capture_bury(struct context *context)
{
    strike_off(0, context);
    STORE(context->joined_serial, 0);
}
