/* Follows a device's totals through its events. */
#pragma once

#include "analysis/scene.h"

struct gauge {
    struct scene scene;
    uint64_t live;
    uint64_t held; /* 0 until an event has said */
};

/* As things stood just before `time`, or before the ring's first event if that is later. */
struct gauge gauge_at(struct scene scene, uint64_t time);

void gauge_step(struct gauge *gauge, const struct trace_event *event);

/* Live bytes between two times. They stay at `last` until the next stretch begins. */
struct stretch {
    uint64_t from, to;
    uint64_t low, high, last;
    uint64_t held; /* the most */
};

struct curve {
    struct stretch *items; /* the caller frees them */
    size_t count;
    size_t exact; /* the first that comes from events, not from the coarse timeline */
};

/* The whole run, in up to about `most` stretches from the ring and the timeline before them. */
struct curve gauge_curve(struct scene scene, size_t most);

/* The whole run from the coarse timeline alone, which takes no walk of the ring. */
struct curve gauge_outline(struct scene scene, size_t most);
