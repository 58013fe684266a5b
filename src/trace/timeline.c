#include "trace/timeline.h"

#include <string.h>

static struct trace_span joined(struct trace_span a, struct trace_span b)
{
    if (!a.held_high || !b.held_high)
        return a.held_high ? a : b;
    return (struct trace_span){min_u64(a.live_low, b.live_low), max_u64(a.live_high, b.live_high),
                               max_u64(a.held_high, b.held_high)};
}

/* Written to the other copy, so that death part-way leaves the old one whole. */
static SLOW void double_spans(struct trace_lane *lane)
{
    const struct trace_span *old = lane->timelines[lane->timeline_shift % 2];
    struct trace_span *new = lane->timelines[(lane->timeline_shift + 1) % 2];
    memset(new, 0, sizeof(lane->timelines[0]));
    for (size_t i = 0; i < TIMELINE_SPANS / 2; i++)
        new[i] = joined(old[2 * i], old[2 * i + 1]);
    STORE(lane->timeline_shift, lane->timeline_shift + 1); /* for the reader */
}

void timeline_add(struct trace_lane *lane, uint64_t time, uint64_t live, uint64_t held)
{
    while (unlikely(time >> lane->timeline_shift >= TIMELINE_SPANS))
        double_spans(lane);
    struct trace_span *span =
        &lane->timelines[lane->timeline_shift % 2][time >> lane->timeline_shift];
    *span = joined(*span, (struct trace_span){live, live, max_u64(held, 1)});
}

void timeline_forget_live(struct trace_lane *lane)
{
    struct trace_span *spans = lane->timelines[lane->timeline_shift % 2];
    for (size_t i = 0; i < TIMELINE_SPANS; i++)
        spans[i].live_low = spans[i].live_high = 0;
}
