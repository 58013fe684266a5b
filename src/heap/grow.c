/* The slow calls: ranges and chunks come and go. No run pointer is kept across an operation. */
#include "heap/internal.h"

#include <errno.h>

#define LONGEST_RANGE (256 * GIB)
#define LARGEST_BLOCK (UINT64_C(1) << 48)

struct heap *heap_create(const struct heap_ops *ops, void *owner, uint64_t page)
{
    struct heap *heap = memory_map(sizeof(*heap));
    if (!heap)
        return NULL;
    heap->ops = ops;
    heap->owner = owner;
    heap->page_shift = heap->large.shift = __builtin_ctzll(page);
    heap->large.page_units = 1;
    heap->small.shift = __builtin_ctzll(page / BINS);
    heap->small.page_units = BINS;
    /* Ranges start modest and double, since addresses count against `ulimit -v`. */
    heap->large.next_range = max_u64(4 * GIB, page);
    heap->small.next_range = max_u64(256 * MIB, page);
    return heap;
}

static size_t chunks_size(const struct heap *heap, uint64_t bytes)
{
    return (bytes >> heap->page_shift) * sizeof(struct chunk);
}

static size_t tables_size(const struct heap *heap, const struct range *range)
{
    return chunks_size(heap, range->bytes) + round_up(range->bytes >> range->zone->shift, 64) / 8;
}

static int add_range(struct heap *heap, struct zone *zone, uint64_t least)
{
    struct range range = {.bytes = max_u64(zone->next_range, least), .zone = zone};
    if (heap->range_count == MAX_RANGES)
        return -ENOSPC;
    while (heap->ops->reserve(heap->owner, range.bytes, &range.base)) {
        if (range.bytes == least)
            return -ENOSPC;
        range.bytes = max_u64(range.bytes / 2, least);
    }
    range.chunks = memory_map(tables_size(heap, &range));
    if (!range.chunks) {
        heap->ops->unreserve(heap->owner, range.base, range.bytes);
        return -ENOSPC;
    }
    range.starts = (uint64_t *)((char *)range.chunks + chunks_size(heap, range.bytes));
    zone->next_range = min_u64(UINT64_C(2) << (63 - __builtin_clzll(range.bytes)), LONGEST_RANGE);
    heap->ranges[heap->range_count] = range;
    struct run hole = {.address = range.base,
                       .units = (uint32_t)(range.bytes >> zone->shift),
                       .range = (uint8_t)heap->range_count++};
    heap_settle(heap, run_new(&heap->runs, hole), RUN_HOLE);
    return 0;
}

/* Puts one chunk under the whole of a busy run. */
static int map_run(struct heap *heap, uint32_t id)
{
    struct run run = *run_at(&heap->runs, id);
    const struct range *range = &heap->ranges[run.range];
    uint64_t bytes = (uint64_t)run.units << range->zone->shift, handle;
    int code = heap->ops->map(heap->owner, run.address, bytes, &handle);
    if (!code)
        *chunk_on(heap, range, run.address) =
            (struct chunk){.handle = handle, .pages = (uint32_t)(bytes >> heap->page_shift)};
    return code;
}

static int unmap_chunk(struct heap *heap, const struct range *range, uint64_t address)
{
    struct chunk *chunk = chunk_on(heap, range, address);
    int code = heap->ops->unmap(heap->owner, address, (uint64_t)chunk->pages << heap->page_shift,
                                chunk->handle);
    if (!code)
        *chunk = (struct chunk){0};
    return code;
}

static uint32_t next_to_release(const struct heap *heap, uint64_t keep)
{
    uint32_t id = bins_longest(&heap->large.bins[RUN_STALE]);
    id = id ? id : bins_longest(&heap->small.bins[RUN_STALE]);
    if (id || heap->idle <= keep)
        return id;
    id = bins_longest(&heap->large.bins[RUN_FREE]);
    return id ? id : heap->small.bins[RUN_FREE].heads[BINS - 1];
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
    int code = unmap_chunk(heap, range, run.address);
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
    while (!(*id = bins_best_fit(&zone->bins[RUN_HOLE], &heap->runs, units)))
        if (add_range(heap, zone, bytes))
            return -ENOSPC;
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
    if (unmap_chunk(heap, range, run.address + ((uint64_t)whole << heap->page_shift))) {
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
    if (size > LARGEST_BLOCK || runs_reserve(&heap->runs, 1 + SLOW_RUNS))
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

int heap_each_chunk(const struct heap *heap, int (*visit)(void *, struct heap_chunk), void *data)
{
    int code = 0;
    for (const struct range *range = heap->ranges; range < heap->ranges + heap->range_count;
         range++) {
        struct heap_chunk chunk;
        for (uint64_t at = range->base; !code && at < range->base + range->bytes;
             at += chunk.bytes) {
            if (heap_chunk_at(heap, at, &chunk))
                code = visit(data, chunk);
            else
                chunk.bytes = UINT64_C(1) << heap->page_shift;
        }
    }
    return code;
}

static int unmap_visited(void *data, struct heap_chunk chunk)
{
    struct heap *heap = data;
    heap->ops->unmap(heap->owner, chunk.address, chunk.bytes, chunk.handle);
    return 0;
}

void heap_destroy(struct heap *heap)
{
    if (!heap)
        return;
    heap_each_chunk(heap, unmap_visited, heap);
    for (struct range *range = heap->ranges; range < heap->ranges + heap->range_count; range++) {
        heap->ops->unreserve(heap->owner, range->base, range->bytes);
        memory_unmap(range->chunks, tables_size(heap, range));
    }
    array_release(&heap->runs.array);
    memory_unmap(heap, sizeof(*heap));
}
