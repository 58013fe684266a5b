/*
 * Reads a trace, whole, cut off or still being written. It uses malloc, so not on a hot path.
 *
 * Every index and length that it hands out has been checked, every string is terminated, and no
 * allocation is larger than the bytes in the file that fill it. Figures are as the file gives
 * them. The tables of a running process are copied while it changes them, so they may be a few
 * events apart.
 */
#pragma once

#include "trace/format.h"

enum ending { ENDING_RUNNING, ENDING_EXITED, ENDING_KILLED };

struct trace_device {
    uint32_t index;
    struct trace_lane lane;
    struct trace_site *sites; /* at least KINDS of them */
    uint32_t site_count;
    struct trace_block *blocks; /* exactly those live at the last event, in no order */
    size_t block_count;
    uint64_t events; /* ever recorded */
    uint64_t events_in_ring;
    uint64_t last_time;
    struct page_ref *pages; /* private */
    size_t page_count;
};

struct trace {
    char *path;
    struct trace_header header;
    enum ending ending;
    bool cut_off;                 /* the file is shorter than its writer made it */
    struct trace_device *devices; /* by rising index */
    size_t device_count;
    const struct trace_note **notes; /* notes[id - 1] */
    size_t note_count;
    const char *data; /* private */
    size_t size;
};

struct trace_error {
    char text[160]; /* to follow the file's name and a colon */
};

/* Returns 0, -ENODATA if the file ends inside the header, or another negative errno. */
int trace_open(const char *path, struct trace **trace, struct trace_error *error);

/* As trace_open, with neither blocks nor events, and with the totals that the writer kept. */
int trace_open_summary(const char *path, struct trace **trace, struct trace_error *error);

/* Whether a file in a folder is named as a trace is. */
bool trace_is_file_name(const char *name);

void trace_close(struct trace *trace);

/* The body of note `id` if it has this type and at least `least` bytes, else NULL. */
const void *trace_note_body(const struct trace *trace, uint32_t id, enum note_type type,
                            size_t least);

/* The text that follows `skip` bytes of that note, else NULL. */
const char *trace_note_string(const struct trace *trace, uint32_t id, enum note_type type,
                              size_t skip);

/* The item of an extent that holds just one, or NULL. It is unchecked, and may be changing. */
const void *trace_record(const struct trace *trace, enum extent_type type, uint32_t device,
                         size_t size);

/* A recorded variable's value, or NULL. */
const char *trace_variable(const struct trace *trace, const char *name);

/* A site's total at one of its device's moments. */
struct trace_tally trace_site_at(const struct trace_device *device, uint32_t site,
                                 const struct trace_moment *moment);

/* Walks the ring. Each device's events are in order, and devices are merged by time. */
struct trace_cursor;

/* For one of the trace's devices, or for all if NULL. Returns NULL if out of memory. */
struct trace_cursor *trace_cursor_open(const struct trace *trace, const struct trace_device *only);

/* The next event, good until the next call, or NULL after the last. `device` may be NULL. */
const struct trace_event *trace_cursor_next(struct trace_cursor *cursor,
                                            const struct trace_device **device);

/* On a new cursor, skips most of the events before `time`, and none from then on. */
void trace_cursor_skip(struct trace_cursor *cursor, uint64_t time);

void trace_cursor_close(struct trace_cursor *cursor);

const char *trace_kind_name(enum kind kind);
