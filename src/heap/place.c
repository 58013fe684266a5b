/* The calls that only place blocks: they never map, unmap or wait. */
#include "heap/internal.h"

static struct range *range_of(struct heap *heap, const struct run *run)
{
    return &heap->ranges[run->range];
}

static uint64_t idle_bytes(const struct zone *zone, const struct run *run)
{
    bool idle = run->state != RUN_HOLE && run->units >= zone->page_units;
    return idle ? (uint64_t)run->units << zone->shift : 0;
}

void heap_seize(struct heap *heap, uint32_t id)
{
    struct run *run = run_at(&heap->runs, id);
    struct zone *zone = range_of(heap, run)->zone;
    heap->idle -= idle_bytes(zone, run);
    bins_remove(&zone->bins[run->state], &heap->runs, id);
    run->state = RUN_BUSY;
}

/* Whether the run `other`, which meets ours at `edge`, merges with a run in `state`. */
static bool merges(struct heap *heap, const struct zone *zone, uint32_t other, uint64_t edge,
                   enum state state)
{
    if (!other || run_at(&heap->runs, other)->state != state)
        return false;
    bool page_edge = !(edge & ((UINT64_C(1) << heap->page_shift) - 1));
    return state == RUN_HOLE || zone == &heap->large || !page_edge;
}

static void file_run(struct heap *heap, struct zone *zone, uint32_t id, enum state state)
{
    struct run *run = run_at(&heap->runs, id);
    run->state = state;
    heap->idle += idle_bytes(zone, run);
    bins_insert(&zone->bins[state], &heap->runs, id);
}

static bool is_exposed_and_idle(struct heap *heap, const struct run *run)
{
    const struct range *range = range_of(heap, run);
    return run->units >= range->zone->page_units && chunk_on(heap, range, run->address)->exposed;
}

void heap_settle(struct heap *heap, uint32_t id, enum state state)
{
    struct run *run = run_at(&heap->runs, id);
    struct zone *zone = range_of(heap, run)->zone;
    bool watch = unlikely(heap->exposed) && state == RUN_FREE;
    if (watch && is_exposed_and_idle(heap, run))
        state = RUN_STALE;
    if (merges(heap, zone, run->after, run->address + ((uint64_t)run->units << zone->shift),
               state)) {
        heap_seize(heap, run->after);
        run_absorb(&heap->runs, id);
    }
    if (merges(heap, zone, run->before, run->address, state)) {
        id = run->before;
        heap_seize(heap, id);
        run_absorb(&heap->runs, id);
    }
    /* A small block's page falls idle only by merging. */
    if (watch && is_exposed_and_idle(heap, run_at(&heap->runs, id)))
        state = RUN_STALE;
    file_run(heap, zone, id, state);
}

void heap_shorten(struct heap *heap, uint32_t id, uint32_t units, enum state state)
{
    struct run *run = run_at(&heap->runs, id);
    if (run->units > units)
        heap_settle(heap, run_split(&heap->runs, id, units, range_of(heap, run)->zone->shift),
                    state);
}

uint64_t heap_span(const struct heap *heap, uint64_t size)
{
    return round_up(size, UINT64_C(1) << zone_for((struct heap *)heap, size)->shift);
}

enum { MOST_LOOKS = 16 };

#define NO_PLACE UINT32_MAX

/* How many pages into the run a block would lie on whole chunks, or NO_PLACE. */
static uint32_t place_between_chunks(struct heap *heap, const struct run *run, uint32_t pages)
{
    const struct chunk *chunks = chunk_on(heap, range_of(heap, run), run->address);
    if (run->units >= pages && chunks[run->units - pages].pages)
        return run->units - pages;
    uint32_t skip = 0;
    for (int looks = 0; looks < MOST_LOOKS && skip + pages < run->units; looks++) {
        if (chunks[skip + pages].pages)
            return skip;
        skip += chunks[skip].pages;
    }
    return NO_PLACE;
}

/* Cutting a chunk costs more than the driver's own allocation, so a worse fit is the better one. */
static uint32_t find_uncut(struct heap *heap, uint32_t id, uint32_t pages, uint32_t *skip)
{
    for (int looks = 0; id && looks < MOST_LOOKS; looks++) {
        const struct run *run = run_at(&heap->runs, id);
        if ((*skip = place_between_chunks(heap, run, pages)) != NO_PLACE)
            return id;
        id = run->next ?: bins_best_fit(&heap->large.bins[RUN_FREE], &heap->runs, run->units + 1);
    }
    return 0;
}

bool heap_take(struct heap *heap, uint64_t size, struct heap_block *block)
{
    struct zone *zone = zone_for(heap, size);
    uint32_t units = (uint32_t)min_u64(heap_span(heap, size) >> zone->shift, UINT32_MAX), skip = 0;
    uint32_t id = bins_best_fit(&zone->bins[RUN_FREE], &heap->runs, units);
    if (zone == &heap->large)
        id = find_uncut(heap, id, units, &skip);
    /* A slow call may be under way, and counts on the runs that it reserved. */
    if (unlikely(!id || runs_reserve(&heap->runs, 2 + SLOW_RUNS)))
        return false;
    heap_seize(heap, id);
    if (skip) {
        uint32_t before = id;
        id = run_split(&heap->runs, before, skip, zone->shift);
        heap_settle(heap, before, RUN_FREE);
    }
    heap_shorten(heap, id, units, RUN_FREE);
    *block = heap_hand_out(heap, id);
    return true;
}

void heap_free(struct heap *heap, uint32_t id)
{
    heap_forget_start(heap, run_at(&heap->runs, id));
    heap_settle(heap, id, RUN_FREE);
}

uint64_t heap_idle(const struct heap *heap)
{
    return heap->idle;
}

bool heap_wants_trim(const struct heap *heap, uint64_t keep)
{
    return heap->idle > keep || (unlikely(heap->exposed) && (heap->small.bins[RUN_STALE].summary ||
                                                             heap->large.bins[RUN_STALE].summary));
}
