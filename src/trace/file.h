/*
 * This process's trace file: its header, its tables, the ring's pages and the notes. Thread-safe;
 * its lock is taken last of all. Any failure costs one warning, and then part or all of the trace.
 */
#pragma once

#include "base/options.h"
#include "trace/format.h"

/* Call once, before the rest. With tracing off, or on failure, the rest do nothing. */
void trace_file_open(const struct options *options, uint32_t driver_version);

/* The same, for the process that `header` describes; its format's fields are filled in here. */
void trace_file_open_as(const struct options *options, struct trace_header header);

/* NULL if there is no trace. */
const char *trace_file_path(void);

/* Marks the clean end and returns unused ring space to the disk. Takes no lock it must wait for. */
void trace_file_exit(int status);

/* Nanoseconds since the trace began. */
uint64_t trace_time(void);

uint32_t trace_thread(void);

/* Appends an extent and returns its zeroed items, or NULL. */
void *trace_file_extend(enum extent_type type, uint32_t device, uint64_t items, size_t item_size);

/* Trades a device's full page, or NULL, for the oldest one. NULL if others own them all. */
struct trace_page *trace_file_turn_page(struct trace_page *full, uint32_t device, uint64_t first);

/* Appends a note of `head` and then `tail`, and returns its id, or 0. */
uint32_t trace_note(enum note_type type, const void *head, size_t head_bytes, const void *tail,
                    size_t tail_bytes);

/* Appends a note of `head` and then text. */
uint32_t trace_note_text(enum note_type type, const void *head, size_t head_bytes,
                         const char *text);
