/*
 * What a trace says of the host's memory and of the other processes on a card. The results are
 * copies, with their strings terminated and their counts in range; figures are as the file gives
 * them.
 */
#pragma once

#include "trace/reader.h"

struct host_story {
    bool limited; /* `used` and `limit` are a cgroup's, not the machine's */
    uint64_t used_peak;
    struct trace_host_sample first, last;
    struct trace_host_sample failure; /* at the last refusal; its epoch is 0 if none */
    /*
     * For a killed process, how far each kill counter has risen since its last sample.
     * UNKNOWN_COUNT on another machine or boot, or once the cgroup is gone. The kill of any other
     * process since then counts too, so the kernel's is the weaker evidence.
     */
    uint64_t cgroup_kills_since, kernel_kills_since;
};

/* Returns false if the trace has no sample. */
bool surroundings_host(const struct trace *trace, struct host_story *story);

/*
 * The other processes on a device's card at a failure, or at the last look if `failure` is NULL.
 * Returns false if that is unknown. The first `count` of `largest`, at most, are valid.
 */
bool surroundings_census(const struct trace *trace, const struct trace_device *device,
                         const struct trace_moment *failure, struct trace_census *census);
