#include "trace/pages.h"

#include <stdlib.h>
#include <string.h>

struct lane_cursor {
    const struct trace_device *device;
    size_t next_page;
    uint32_t at, count;
    struct trace_event events[PAGE_EVENTS];
};

struct trace_cursor {
    size_t count;
    struct lane_cursor lanes[];
};

bool page_copy(const struct page_ref *ref, uint32_t device, struct trace_event *events)
{
    memcpy(events, ref->page->events, ref->count * sizeof(*events));
    /* The writer relabels a page before it writes to it (trace_file_turn_page). */
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    return LOAD(ref->page->first) == ref->first && LOAD(ref->page->device) == device;
}

bool event_repair(struct trace_event *event, const struct trace_device *device)
{
    if (event->site >= device->site_count)
        event->site = event->kind;
    return event->type >= EVENT_ALLOC && event->type <= EVENT_MARK && event->kind < KINDS;
}

static struct trace_event *peek(struct lane_cursor *lane)
{
    const struct trace_device *device = lane->device;
    for (;; lane->at++) {
        while (lane->at == lane->count) {
            if (lane->next_page == device->page_count)
                return NULL;
            const struct page_ref *ref = &device->pages[lane->next_page++];
            lane->at = 0;
            lane->count = page_copy(ref, device->index, lane->events) ? ref->count : 0;
        }
        if (event_repair(&lane->events[lane->at], device))
            return &lane->events[lane->at];
    }
}

struct trace_cursor *trace_cursor_open(const struct trace *trace, const struct trace_device *only)
{
    size_t count = only ? 1 : trace->device_count;
    struct trace_cursor *cursor = calloc(1, sizeof(*cursor) + count * sizeof(struct lane_cursor));
    if (!cursor)
        return NULL;
    cursor->count = count;
    for (size_t i = 0; i < count; i++)
        cursor->lanes[i].device = only ? only : &trace->devices[i];
    return cursor;
}

const struct trace_event *trace_cursor_next(struct trace_cursor *cursor,
                                            const struct trace_device **device)
{
    struct lane_cursor *earliest = NULL;
    for (struct lane_cursor *lane = cursor->lanes; lane < cursor->lanes + cursor->count; lane++) {
        const struct trace_event *event = peek(lane);
        if (event && (!earliest || event->time < earliest->events[earliest->at].time))
            earliest = lane;
    }
    if (!earliest)
        return NULL;
    if (device)
        *device = earliest->device;
    return &earliest->events[earliest->at++];
}

void trace_cursor_skip(struct trace_cursor *cursor, uint64_t time)
{
    for (struct lane_cursor *lane = cursor->lanes; lane < cursor->lanes + cursor->count; lane++) {
        for (size_t end = lane->device->page_count; end - lane->next_page > 1;) {
            size_t middle = lane->next_page + (end - lane->next_page) / 2;
            if (lane->device->pages[middle].page->events[0].time < time)
                lane->next_page = middle;
            else
                end = middle;
        }
    }
}

void trace_cursor_close(struct trace_cursor *cursor)
{
    free(cursor);
}
