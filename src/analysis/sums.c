#include "analysis/sums.h"

#include "analysis/process.h"
#include "analysis/rewind.h"
#include "analysis/surroundings.h"
#include "base/size.h"

#include <stdlib.h>
#include <string.h>

#define DRIVER_PAGE (2 * MIB)
#define DRIVER_UNIT 512       /* what blocks that share a page are rounded to */
#define POOL_PIECE (32 * MIB) /* what the driver's stream-ordered pools grow by */
#define LARGEST_CONTEXT GIB

/* Takes up to `wanted` out of `*pool`. */
static uint64_t take(uint64_t *pool, uint64_t wanted)
{
    uint64_t taken = min_u64(*pool, wanted);
    *pool -= taken;
    return taken;
}

/* Splits what the process itself held, and returns the total. */
static uint64_t split_own(struct scene scene, uint64_t parts[PARTS])
{
    const struct trace_usage *usage = scene_usage(scene);
    uint64_t rest = usage->held, total = 0;
    parts[PART_CONTEXT] = take(&rest, usage->overhead);
    parts[PART_OUR_CACHE] = take(&rest, usage->cached);
    parts[PART_LIVE] = scene_live(scene);
    if (scene_has_tensors(scene))
        parts[PART_FRAMEWORK_CACHE] = excess(usage->framework, parts[PART_LIVE]);
    take(&rest, parts[PART_LIVE] + parts[PART_FRAMEWORK_CACHE]);
    if (scene_has_tensors(scene))
        parts[PART_OUTSIDE] = take(&rest, excess(trace_live(0, usage), usage->framework));
    parts[PART_ROUNDING] = rest;
    for (int part = 0; part < PART_GROUP; part++)
        total += parts[part];
    return total;
}

/* What the driver was asked for: for a tensor, the segment that was refused just before it. */
static uint64_t asked_of_driver(struct scene scene)
{
    const struct trace_moment *failure = scene.moment, *moments = scene.device->lane.moments;
    const struct trace_moment *last = NULL;
    if (failure->refusal.kind != KIND_TENSOR || failure->refusal.refuser == REFUSED_BY_FRAMEWORK)
        return failure->refusal.size;
    for (const struct trace_moment *m = moments + MOMENT_FAILURE; m < moments + MOMENTS; m++)
        if (m->epoch < failure->epoch && m->epoch > (last ? last->epoch : 0) &&
            m->thread == failure->thread)
            last = m;
    return (last && last->refusal.kind != KIND_TENSOR ? last : failure)->refusal.size;
}

/* PyTorch's own limit is a share of the memory that it was shown. Returns 0 if it is not known. */
static uint64_t framework_limit(struct scene scene)
{
    static const char key[] = "per_process_memory_fraction:";
    const char *setting = strstr(process_allocator_settings(scene.trace), key);
    double share = setting ? strtod(setting + strlen(key), NULL) : 0;
    return share > 0 && share < 1 ? (uint64_t)(share * (double)scene_shown(scene)) : 0;
}

/* Allocators ask the driver for whole pieces: a segment, or as many pages as it takes. */
static uint64_t in_pieces(uint64_t request, uint64_t piece)
{
    piece = round_up(max_u64(piece, 1), DRIVER_PAGE);
    uint64_t spare = (piece - request % piece) % piece;
    return request > UINT64_MAX - spare ? request : request + spare;
}

/* Returns what the driver said was free on the card, or UINT64_MAX. */
static uint64_t read_refusal(struct scene scene, struct sums *sums)
{
    const struct trace_refusal *refusal = scene_refusal(scene);
    sums->request = refusal->size;
    sums->needed = in_pieces(refusal->size, asked_of_driver(scene));
    sums->parts[PART_GROUP] = refusal->group_held;
    sums->bound = refusal->refuser == REFUSED_BY_LIMIT       ? BOUND_LIMIT
                  : refusal->refuser == REFUSED_BY_FRAMEWORK ? BOUND_FRAMEWORK
                                                             : BOUND_CARD;
    return refusal->card_free;
}

static void split_rest(struct sums *sums, uint64_t own, uint64_t card_free, uint64_t limit)
{
    uint64_t *parts = sums->parts, rest = excess(sums->card, own);
    uint64_t group = parts[PART_GROUP] = take(&rest, parts[PART_GROUP]);
    uint64_t others = excess(sums->census.bytes, group);
    uint64_t free = take(&rest, card_free == UINT64_MAX ? excess(rest, others) : card_free);
    parts[PART_NEIGHBOURS] = take(&rest, others);
    parts[PART_UNATTRIBUTED] = rest;
    parts[PART_FREE] = take(&free, excess(limit, own + group));
    parts[PART_OVER_LIMIT] = free;
}

static void find_shortfall(struct scene scene, struct sums *sums)
{
    uint64_t free = sums->parts[PART_FREE];
    if (sums->bound == BOUND_FRAMEWORK) {
        sums->room = framework_limit(scene);
        if (sums->room)
            free = min_u64(free, excess(sums->room, scene_usage(scene)->framework));
    }
    if (sums->needed <= free && scene_refusal(scene)->kind == KIND_STREAM)
        sums->needed = in_pieces(sums->request, POOL_PIECE);
    /* A context's size is learnt by making it. One that was refused wanted more than was free. */
    if (!sums->request && free < LARGEST_CONTEXT)
        sums->needed = free + DRIVER_PAGE;
    sums->shortfall = excess(sums->needed, free);
}

struct sums sums_of(struct scene scene)
{
    uint64_t limit = scene_usage(scene)->limit;
    bool failure = scene_refusal(scene);
    struct sums sums = {.card = scene.device->lane.total,
                        .bound = limit == UINT64_MAX ? BOUND_CARD : BOUND_LIMIT};
    /* The last look at the card says nothing of who was there at the peak. */
    if (failure || !scene.moment)
        sums.census_known =
            surroundings_census(scene.trace, scene.device, scene.moment, &sums.census);
    uint64_t card_free = failure ? read_refusal(scene, &sums) : UINT64_MAX;
    split_rest(&sums, split_own(scene, sums.parts), card_free, limit);
    sums.room = sums.bound == BOUND_LIMIT ? min_u64(limit, sums.card) : sums.card;
    if (failure)
        find_shortfall(scene, &sums);
    return sums;
}

uint64_t sums_holes(struct scene scene, const struct sums *sums)
{
    uint64_t holes = sums->parts[PART_ROUNDING];
    /* Our packed heap counts its holes as cache, and before a refusal gives back all the rest. */
    holes += scene_usage(scene)->requested[KIND_STREAM] ? sums->parts[PART_OUR_CACHE] : 0;
    if (holes < sums->shortfall || !rewind_reaches(scene, scene_time(scene)))
        return 0;
    struct blocks live = rewind_to(scene, scene_time(scene));
    for (const struct trace_block *b = live.items; b < live.items + live.count; b++) {
        bool paged = b->size > DRIVER_PAGE / 2 && scene.device->sites[b->site].kind != KIND_STREAM;
        take(&holes, round_up(b->size, paged ? DRIVER_PAGE : DRIVER_UNIT) - b->size);
    }
    free(live.items);
    return holes;
}

const char *sums_part_key(enum part part)
{
    static const char *const keys[PARTS] = {"live",
                                            "framework_cache",
                                            "outside_framework",
                                            "rounding",
                                            "context",
                                            "our_cache",
                                            "group",
                                            "free",
                                            "neighbours",
                                            "unattributed",
                                            "over_limit"};
    return keys[part];
}

const char *sums_part_label(struct scene scene, const struct sums *sums, enum part part)
{
    static const char *const labels[PARTS] = {"live allocations",          "PyTorch's idle cache",
                                              "libraries outside PyTorch", "rounding and pools",
                                              "context and modules",       "gpucap's idle cache",
                                              "others in the group",       "free",
                                              "other processes",           "unattributed",
                                              "free, but over the limit"};
    if (part == PART_LIVE && scene_has_tensors(scene))
        return "tensors";
    if (part == PART_CONTEXT && scene.device->lane.flags & LANE_OVERHEAD_ESTIMATED)
        return "context (estimated)";
    if (part == PART_FREE && !scene_refusal(scene) && !sums->census_known)
        return "not used by this process";
    return labels[part];
}

struct phrase sums_request_phrase(const struct sums *sums)
{
    return phrase("%s", sums->request ? SIZE(sums->request) : "a context or module");
}

struct phrase sums_bound_phrase(const struct sums *sums)
{
    if (sums->bound != BOUND_FRAMEWORK)
        return phrase("the %s %s", SIZE(sums->room), sums_bound_key(sums->bound));
    return phrase(sums->room ? "PyTorch's own limit of %s" : "PyTorch's own limit",
                  SIZE(sums->room));
}

const char *sums_bound_key(enum bound bound)
{
    static const char *const keys[] = {"card", "limit", "framework"};
    return keys[bound];
}
