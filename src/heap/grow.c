/* The slow calls: chunks come and go. No run pointer is kept across an operation. */
#include "heap/internal.h"

#include <errno.h>

#define LARGEST_BLOCK (UINT64_C(1) << 48)

/* Puts one chunk under the whole of a busy run. */
static int map_run(struct heap *heap, uint32_t id)
{
    struct run run = *run_at(&heap->runs, id);
    const struct range *range = &heap->ranges[run.range];
    return heap_map_chunk(heap, range, run.address, (uint64_t)run.units << range->zone->shift);
}

static uint32_t next_to_release(const struct heap *heap, uint64_t keep)
{
    uint32_t id = bins_longest(&heap->large.bins[RUN_STALE]);
    id = id ? id : bins_longest(&heap->small.bins[RUN_STALE]);
    if (id || heap->idle <= keep)
        return id;
    id = bins_longest(&heap->large.bins[RUN_FREE]);
    return id ? id : heap->small.bins[RUN_FREE].heads[bin_of(PAGE_UNITS)];
}

/* Unmaps the first chunk of an idle run. */
static int release(struct heap *heap, uint32_t id)
{
    if (runs_reserve(&heap->runs, SLOW_RUNS))
        return -ENOSPC;
    struct run run = *run_at(&heap->runs, id);
    const struct range *range = &heap->ranges[run.range];
    heap_seize(heap, id);
    heap_shorten(heap, id, chunk_on(heap, range, run.address)->pages * range->zone->page_units,
                 run.state);
    int code = heap_unmap_chunk(heap, range, run.address);
    heap_settle(heap, id, code ? run.state : RUN_HOLE);
    return code;
}

void heap_trim(struct heap *heap, uint64_t keep)
{
    for (uint32_t id; (id = next_to_release(heap, keep)) && !release(heap, id);)
        continue;
}

static int map_under_pressure(struct heap *heap, uint32_t id, uint64_t bytes)
{
    int code;
    while ((code = map_run(heap, id)) == -ENOMEM && heap->idle) {
        uint32_t victim = next_to_release(heap, 0);
        if (release(heap, victim))
            break;
        heap_trim(heap, excess(heap->idle, bytes / 2));
    }
    return code;
}

/* Maps `units` of new memory, and returns it as a busy run. */
static int grow(struct heap *heap, struct zone *zone, uint32_t units, uint32_t *id)
{
    uint64_t bytes = (uint64_t)units << zone->shift;
    while (!(*id = bins_best_fit(&zone->bins[RUN_HOLE], &heap->runs, units))) {
        uint32_t hole = heap_add_range(heap, zone, bytes);
        if (!hole)
            return -ENOSPC;
        heap_settle(heap, hole, RUN_HOLE);
    }
    heap_seize(heap, *id);
    heap_shorten(heap, *id, units, RUN_HOLE);
    int code = map_under_pressure(heap, *id, bytes);
    if (code)
        heap_settle(heap, *id, RUN_HOLE);
    return code;
}

/*
 * A block of `pages` at the start of this free run would end inside a chunk: makes that chunk
 * again as two. Returns false, with the pieces settled, if the block's piece cannot be had.
 */
static bool cut(struct heap *heap, uint32_t id, uint32_t pages)
{
    struct run run = *run_at(&heap->runs, id);
    const struct range *range = &heap->ranges[run.range];
    const struct chunk *chunks = chunk_on(heap, range, run.address);
    uint32_t whole = 0;
    while (whole + chunks[whole].pages < pages)
        whole += chunks[whole].pages;

    heap_seize(heap, id);
    heap_shorten(heap, id, whole + chunks[whole].pages, RUN_FREE);
    if (heap_unmap_chunk(heap, range, run.address + ((uint64_t)whole << heap->page_shift))) {
        heap_settle(heap, id, RUN_FREE);
        return false;
    }
    uint32_t rest = run_split(&heap->runs, id, pages, heap->page_shift);
    uint32_t piece = whole ? run_split(&heap->runs, id, whole, heap->page_shift) : id;
    bool made = !map_run(heap, piece);
    heap_settle(heap, rest, made && !map_run(heap, rest) ? RUN_FREE : RUN_HOLE);
    if (!made)
        heap_settle(heap, piece, RUN_HOLE);
    if (whole && made)
        run_absorb(&heap->runs, id);
    else if (whole)
        heap_settle(heap, id, RUN_FREE);
    return made;
}

int heap_alloc(struct heap *heap, uint64_t size, struct heap_block *block)
{
    if (size > LARGEST_BLOCK || runs_reserve(&heap->runs, 2 + SLOW_RUNS))
        return -ENOSPC;
    if (heap_take(heap, size, block))
        return 0;
    struct zone *zone = zone_for(heap, size);
    uint32_t units = (uint32_t)(heap_span(heap, size) >> zone->shift);
    uint32_t id = bins_best_fit(&zone->bins[RUN_FREE], &heap->runs, units);
    if (!id || !cut(heap, id, units)) {
        int code = runs_reserve(&heap->runs, SLOW_RUNS)
                       ? -ENOSPC
                       : grow(heap, zone, (uint32_t)round_up(units, zone->page_units), &id);
        if (code)
            return code;
        heap_shorten(heap, id, units, RUN_FREE);
    }
    *block = heap_hand_out(heap, id);
    return 0;
}
