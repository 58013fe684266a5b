/* Between the reader's two files: where a device's events lie in the ring. */
#pragma once

#include "trace/reader.h"

/* A page as it was when the trace was opened; a running writer may since have taken it over. */
struct page_ref {
    const struct trace_page *page;
    uint64_t first;
    uint32_t count;
};

/* Copies the page's events. Returns false if the page no longer holds them. */
bool page_copy(const struct page_ref *ref, uint32_t device, struct trace_event *events);

/* Points an event whose site was cut off at one with no stack. Returns false if it is nonsense. */
bool event_repair(struct trace_event *event, const struct trace_device *device);
