/* What a trace says of its process as a whole. Times here are nanoseconds since 1970. */
#pragma once

#include "trace/reader.h"

enum { NO_RANK = -1 };

/* Its number in a distributed job, or NO_RANK. */
int process_rank(const struct trace *trace);

/* Its script, or else its program. */
const char *process_name(const struct trace *trace);

bool process_runs_python(const struct trace *trace);

/* When it exited, or its last sign of life; UINT64_MAX while it runs. */
uint64_t process_last_seen(const struct trace *trace);

/* Nanoseconds from the start of the trace to its last record. */
uint64_t process_duration(const struct trace *trace);

/* The most resident memory that it had, or 0 if that is unknown. */
uint64_t process_host_peak(const struct trace *trace);

/* The signal that ended it, or 0 if none did or nobody saw. */
int process_signal(const struct trace *trace);

struct process_mode {
    const char *name, *reason; /* "" if not recorded */
};

struct process_mode process_mode(const struct trace *trace, const struct trace_device *device);

/* PyTorch's allocator settings, or "". */
const char *process_allocator_settings(const struct trace *trace);

const char *process_ending_name(enum ending ending);
