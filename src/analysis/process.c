#include "analysis/process.h"

#include "analysis/surroundings.h"
#include "base/options.h"

#include <stdlib.h>
#include <string.h>

int process_rank(const struct trace *trace)
{
    static const char *const variables[] = {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK",
                                            "SLURM_PROCID", "LOCAL_RANK"};
    for (size_t i = 0; i < COUNT(variables); i++) {
        const char *value = trace_variable(trace, variables[i]);
        char *end;
        long rank = value ? strtol(value, &end, 10) : NO_RANK;
        if (rank >= 0 && rank <= INT32_MAX && end != value && !*end)
            return (int)rank;
    }
    return NO_RANK;
}

const char *process_name(const struct trace *trace)
{
    return *trace->header.script ? trace->header.script : trace->header.program;
}

bool process_runs_python(const struct trace *trace)
{
    bool python = *trace->header.script || strstr(trace->header.program, "python");
    /* A worker may have changed its title. */
    for (uint32_t id = 1; !python && id <= trace->note_count; id++)
        python = trace_note_body(trace, id, NOTE_LINE, sizeof(struct trace_line));
    return python;
}

/* A trace opened as a summary has no events, but its timeline gives nearly the same. */
static uint64_t last_activity(const struct trace_device *device)
{
    const struct trace_span *spans = device->lane.timelines[device->lane.timeline_shift % 2];
    uint64_t last = TIMELINE_SPANS - 1;
    while (last && !spans[last].held_high)
        last--;
    return max_u64(device->last_time, last << device->lane.timeline_shift);
}

uint64_t process_duration(const struct trace *trace)
{
    const struct trace_header *header = &trace->header;
    struct host_story host;
    surroundings_host(trace, &host);
    uint64_t last = max_u64(header->ended, host.last.time);
    if (header->outcome.pid && header->outcome.pid == header->pid)
        last = max_u64(last, excess(header->outcome.time, header->started));
    for (size_t i = 0; i < trace->device_count; i++)
        last = max_u64(last, last_activity(&trace->devices[i]));
    return last;
}

uint64_t process_last_seen(const struct trace *trace)
{
    return trace->ending == ENDING_RUNNING ? UINT64_MAX
                                           : trace->header.started + process_duration(trace);
}

uint64_t process_host_peak(const struct trace *trace)
{
    const struct trace_outcome *outcome = &trace->header.outcome;
    struct host_story host;
    surroundings_host(trace, &host);
    return max_u64(host.last.resident_peak,
                   outcome->pid == trace->header.pid ? outcome->resident_peak : 0);
}

int process_signal(const struct trace *trace)
{
    const struct trace_outcome *outcome = &trace->header.outcome;
    if (outcome->pid == trace->header.pid)
        return outcome->signal;
    /* A shell passes on its child's signal as a status. */
    bool wrapped = outcome->pid == trace->header.parent && trace->ending == ENDING_KILLED;
    return wrapped && !outcome->signal && outcome->status > 128 ? outcome->status - 128 : 0;
}

struct process_mode process_mode(const struct trace *trace, const struct trace_device *device)
{
    size_t size = sizeof(struct trace_mode);
    for (uint32_t id = trace->note_count; id; id--) {
        const struct trace_mode *note = trace_note_body(trace, id, NOTE_MODE, size);
        if (note && (note->device < 0 || (uint32_t)note->device == device->index)) {
            const char *reason = trace_note_string(trace, id, NOTE_MODE, size);
            return (struct process_mode){mode_name(note->mode), reason ? reason : ""};
        }
    }
    return (struct process_mode){"", ""};
}

const char *process_allocator_settings(const struct trace *trace)
{
    const char *settings = trace_variable(trace, "PYTORCH_CUDA_ALLOC_CONF");
    settings = settings && *settings ? settings : trace_variable(trace, "PYTORCH_ALLOC_CONF");
    return settings ? settings : "";
}

const char *process_ending_name(enum ending ending)
{
    static const char *const names[] = {"running", "exited", "killed"};
    return names[ending];
}
