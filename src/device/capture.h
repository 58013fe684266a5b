/*
 * The graph captures that are open. No driver call says whether a context has one, and waiting for
 * the context would ruin it, so we count them. Each call that changes them has the device's gate.
 */
#pragma once

#include "device/device.h"

bool capture_any(void);

/* Whether a capture may be open in the context. Stays false while the caller has its gate. */
bool capture_is_open(const struct context *context);

/* Whether a capture forbids this thread the calls that the driver counts as unsafe. */
bool capture_restricts_thread(void);

/* Whether work on the stream would be captured, or refused because of a capture. */
bool capture_has_stream(CUstream stream);

/* Turns the null stream into the one that it stands for. */
static inline CUstream stream_named(CUstream stream, bool per_thread)
{
    return stream ? stream : per_thread ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
}

/* Brackets a call that may begin a capture on a stream, or draw the stream into one. */
struct context *capture_may_begin(CUstream stream);
CUresult capture_began(struct context *context, CUstream stream, CUstreamCaptureMode mode,
                       CUresult result);
struct context *capture_may_spread(CUstream stream);
CUresult capture_spread(struct context *context, CUstream stream, CUresult result);

/* After a call that may have ended the stream's capture. */
CUresult capture_ended(CUstream stream, CUresult result);

/* Brackets the stream's destruction: its handle may be reused as soon as it is gone. */
uint64_t capture_on(CUstream stream);
CUresult capture_abandoned(uint64_t serial, CUresult result);

void capture_bury(struct context *context);
