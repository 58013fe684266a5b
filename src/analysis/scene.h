/* One device of one process at one moment, and who held its memory then. */
#pragma once

#include "trace/reader.h"

struct scene {
    const struct trace *trace;
    const struct trace_device *device;
    const struct trace_moment *moment; /* NULL for the last event */
};

/* At the last failure that was not recovered, else at the last event. */
struct scene scene_final(const struct trace *trace, const struct trace_device *device);

/* At the peak of live bytes. */
struct scene scene_peak(const struct trace *trace, const struct trace_device *device);

/* The refusal that this scene shows, or NULL. */
const struct trace_refusal *scene_refusal(struct scene scene);

const struct trace_usage *scene_usage(struct scene scene);
uint64_t scene_time(struct scene scene);
uint64_t scene_live(struct scene scene);
struct trace_tally scene_tally(struct scene scene, uint32_t site);

/* The card's size as the process was shown it. */
uint64_t scene_shown(struct scene scene);

/* Whether PyTorch reported its tensors, so that more is known than the driver's calls. */
bool scene_has_tensors(struct scene scene);

/* Whether it did, or passed each of them down as a stream-ordered block. */
bool scene_is_pytorch(struct scene scene);

/* What trace_is_live needs to know of the scene. */
uint32_t scene_lane_flags(struct scene scene);

/* Whether a site's blocks count as live bytes. */
bool scene_counts(struct scene scene, uint32_t site);

struct holder {
    uint32_t site; /* of several that were merged, the largest */
    uint64_t bytes, blocks;
};

/* Largest first, with none that is empty. The caller frees `items`. */
struct holders {
    struct holder *items;
    size_t count;
};

/* The sites whose blocks make up the live bytes. */
struct holders scene_sites(struct scene scene);

/* From an array with an item for each of the device's sites, which it takes over. */
struct holders holders_from(struct holder *by_site, size_t count);

/* Merges the sites that have one line to blame. */
void holders_merge_by_line(struct scene scene, struct holders *holders);

uint64_t holders_bytes(const struct holders *holders);

/* The scene's sites, merged by line. */
struct holders scene_lines(struct scene scene);
