#include "heap/packed.h"

#include "heap/internal.h"

#include <errno.h>

enum { UNIT_SHIFT = 9, CLEAN = 0 };

struct heap *packed_create(const struct heap_ops *ops, void *owner, uint64_t page, uint64_t card)
{
    struct heap *heap = heap_create(ops, owner, page);
    if (heap)
        heap->streams = memory_map(PACKED_STREAMS * sizeof(struct stream));
    if (!heap || !heap->streams) {
        heap_destroy(heap);
        return NULL;
    }
    heap->small.shift = heap->small.cell_shift = heap->large.shift = UNIT_SHIFT;
    heap->large.cell_shift = __builtin_ctzll(HEAP_SMALL);
    heap->large.chunk_shift = __builtin_ctzll(max_u64(page, 4 * MIB));
    /* One range with room to spare, so that blocks pack end to end. */
    heap->large.next_range = min_u64(round_up(2 * card, GIB), LONGEST_RANGE);
    return heap;
}

static struct bins *bins_of(const struct heap *heap, const struct zone *zone, uint8_t stream)
{
    return &heap->streams[stream].bins[zone == &heap->large];
}

static uint64_t end_of(const struct run *run)
{
    return run->address + ((uint64_t)run->units << UNIT_SHIFT);
}

/* The bits of one word of a bitmap that lie in [first, last). */
static uint64_t mask_of(uint64_t word, uint64_t first, uint64_t last)
{
    uint64_t low = first > word * 64 ? UINT64_MAX << first % 64 : UINT64_MAX;
    return last < (word + 1) * 64 ? low & ~(UINT64_MAX << last % 64) : low;
}

static uint64_t count_mapped(const struct range *range, uint64_t first, uint64_t last)
{
    uint64_t count = 0;
    for (uint64_t word = first / 64; first < last && word * 64 < last; word++)
        count += __builtin_popcountll(range->mapped[word] & mask_of(word, first, last));
    return count;
}

/* The chunk that holds `address`, or with `up`, the first that starts at or after it. */
static uint64_t chunk_number(const struct range *range, uint64_t address, bool up)
{
    unsigned shift = range->zone->chunk_shift;
    return (address - range->base + (up ? (UINT64_C(1) << shift) - 1 : 0)) >> shift;
}

static bool is_backed(const struct range *range, uint64_t start, uint64_t end)
{
    uint64_t first = chunk_number(range, start, false), last = chunk_number(range, end, true);
    for (uint64_t word = first / 64; word * 64 < last; word++)
        if (~range->mapped[word] & mask_of(word, first, last))
            return false;
    return true;
}

static void seize(struct heap *heap, const struct zone *zone, uint32_t id)
{
    struct run *run = run_at(&heap->runs, id);
    bins_remove(bins_of(heap, zone, run->stream), &heap->runs, id);
    run->state = RUN_BUSY;
}

/* A stream takes in the clean space beside its own, but not the range's end, which all grow into.
 */
static bool merges(const struct heap *heap, uint32_t other, uint8_t stream)
{
    const struct run *run = run_at(&heap->runs, other);
    return other && run->state == RUN_FREE &&
           (run->stream == stream || (run->stream == CLEAN && run->after));
}

/* Joins a busy run to the free one after it or before it. Returns the whole. */
static uint32_t join(struct heap *heap, const struct zone *zone, uint32_t first, uint32_t free)
{
    struct run *run = run_at(&heap->runs, first);
    const struct run *next = run_at(&heap->runs, run->after);
    seize(heap, zone, free);
    if (run->stream == CLEAN || (next->stream != CLEAN && next->ticket > run->ticket)) {
        run->stream = next->stream;
        run->ticket = next->ticket;
    }
    run_absorb(&heap->runs, first);
    return first;
}

static void file_run(struct heap *heap, const struct zone *zone, uint32_t id)
{
    struct run *run = run_at(&heap->runs, id);
    run->state = RUN_FREE;
    bins_insert(bins_of(heap, zone, run->stream), &heap->runs, id);
}

/* Frees a run for the stream that it names. */
static void settle(struct heap *heap, uint32_t id)
{
    const struct run *run = run_at(&heap->runs, id);
    const struct zone *zone = heap->ranges[run->range].zone;
    while (merges(heap, run->after, run->stream))
        join(heap, zone, id, run->after);
    for (; merges(heap, run->before, run->stream); run = run_at(&heap->runs, id))
        id = join(heap, zone, run->before, run->before);
    file_run(heap, zone, id);
}

/* The free run where a block would go. If `*lead` is set, it starts in that run just before. */
static uint32_t choose(const struct heap *heap, const struct zone *zone, uint32_t units,
                       uint8_t stream, uint32_t *lead)
{
    uint32_t id = bins_best_fit(bins_of(heap, zone, stream), &heap->runs, units);
    *lead = 0;
    if (id || !(id = bins_best_fit(bins_of(heap, zone, CLEAN), &heap->runs, units)))
        return id;
    uint32_t before = run_at(&heap->runs, id)->before;
    if (merges(heap, before, stream) && run_at(&heap->runs, before)->units < units)
        *lead = before;
    return id;
}

/* Returns the chosen place as a busy run. */
static uint32_t carve(struct heap *heap, const struct zone *zone, uint32_t id, uint32_t lead,
                      uint32_t units)
{
    uint32_t wanted = units - (lead ? run_at(&heap->runs, lead)->units : 0);
    seize(heap, zone, id);
    if (run_at(&heap->runs, id)->units > wanted)
        file_run(heap, zone, run_split(&heap->runs, id, wanted, UNIT_SHIFT));
    return lead ? join(heap, zone, lead, lead) : id;
}

static struct heap_block hand_out(struct heap *heap, uint32_t id, uint8_t stream)
{
    struct run *run = run_at(&heap->runs, id);
    run->stream = stream;
    heap->used += (uint64_t)run->units << UNIT_SHIFT;
    return heap_hand_out(heap, id);
}

static uint32_t units_of(uint64_t size)
{
    return (uint32_t)min_u64(round_up(size, 1 << UNIT_SHIFT) >> UNIT_SHIFT, UINT32_MAX);
}

bool packed_take(struct heap *heap, uint64_t size, uint8_t stream, struct heap_block *block)
{
    const struct zone *zone = zone_for(heap, size);
    uint32_t units = units_of(size), lead, id = choose(heap, zone, units, stream, &lead);
    if (unlikely(!id || runs_reserve(&heap->runs, 1 + SLOW_RUNS)))
        return false;
    const struct run *start = run_at(&heap->runs, lead ? lead : id);
    if (unlikely(!is_backed(&heap->ranges[start->range], start->address, start->address + size)))
        return false;
    *block = hand_out(heap, carve(heap, zone, id, lead, units), stream);
    return true;
}

static void stamp(struct heap *heap, struct run *run, uint8_t stream)
{
    struct stream *owner = &heap->streams[stream];
    run->stream = stream;
    run->ticket = owner->freed = owner->sealed + 1;
    heap->stream_count = (unsigned)max_u64(heap->stream_count, stream + 1);
}

void packed_free(struct heap *heap, uint32_t id, uint8_t stream)
{
    struct run *run = run_at(&heap->runs, id);
    heap_forget_start(heap, run);
    heap->used -= (uint64_t)run->units << UNIT_SHIFT;
    stamp(heap, run, stream ? stream : run->stream);
    settle(heap, id);
}

uint64_t packed_seal(struct heap *heap, uint8_t stream)
{
    struct stream *owner = &heap->streams[stream];
    owner->sealed = owner->freed;
    return owner->freed > owner->done ? owner->freed : 0;
}

void packed_done(struct heap *heap, uint8_t stream, uint64_t ticket)
{
    heap->streams[stream].done = max_u64(heap->streams[stream].done, ticket);
}

void packed_adopt(struct heap *heap, uint8_t from, uint64_t ticket, uint8_t to)
{
    for (int large = 0; large < 2; large++) {
        const struct zone *zone = large ? &heap->large : &heap->small;
        const struct bins *bins = bins_of(heap, zone, from);
        /* A run that changes hands never merges with one that is left, so the walk survives. */
        for (uint32_t id = bins_longest(bins), next; id; id = next) {
            struct run *run = run_at(&heap->runs, id);
            next = bins_next(bins, &heap->runs, id);
            if (run->ticket > ticket)
                continue;
            seize(heap, zone, id);
            run->stream = CLEAN;
            if (to != CLEAN)
                stamp(heap, run, to);
            settle(heap, id);
        }
    }
}

/* Opens to all what other streams than `but` have finished with. */
static void launder(struct heap *heap, uint8_t but)
{
    for (unsigned number = 1; number < heap->stream_count; number++) {
        struct stream *stream = &heap->streams[number];
        if (number != but && stream->laundered < stream->done) {
            stream->laundered = stream->done;
            packed_adopt(heap, number, stream->done, CLEAN);
        }
    }
}

/* Seizes clean runs, longest first, until their idle chunks make up `*bytes`. Returns them chained.
 */
static uint32_t seize_idle(struct heap *heap, const struct zone *zone, uint64_t *bytes)
{
    const struct bins *bins = bins_of(heap, zone, CLEAN);
    uint32_t least = bin_of(1u << (zone->chunk_shift - UNIT_SHIFT)), chain = 0, *last = &chain;
    for (uint32_t id = bins_longest(bins), next; id && *bytes; id = next) {
        struct run *run = run_at(&heap->runs, id);
        const struct range *range = &heap->ranges[run->range];
        if (bin_of(run->units) < least)
            break;
        next = bins_next(bins, &heap->runs, id);
        uint64_t idle = count_mapped(range, chunk_number(range, run->address, true),
                                     chunk_number(range, end_of(run), false));
        if (idle) {
            seize(heap, zone, id);
            *bytes = excess(*bytes, idle << zone->chunk_shift);
            *last = id;
            last = &run->next;
        }
    }
    *last = 0;
    return chain;
}

static bool is_mapped(const struct range *range, uint64_t chunk)
{
    return range->mapped[chunk / 64] >> chunk % 64 & 1;
}

/* Maps or unmaps one chunk, whichever it is not. */
static int flip_chunk(struct heap *heap, const struct range *range, uint64_t chunk)
{
    uint64_t bytes = UINT64_C(1) << range->zone->chunk_shift, address = range->base + chunk * bytes;
    bool mapped = is_mapped(range, chunk);
    int code = mapped ? heap_unmap_chunk(heap, range, address)
                      : heap_map_chunk(heap, range, address, bytes);
    if (!code) {
        range->mapped[chunk / 64] ^= UINT64_C(1) << chunk % 64;
        heap->mapped += mapped ? -bytes : bytes;
    }
    return code;
}

/* From the top down, since blocks are placed from the bottom up. */
static void release(struct heap *heap, uint32_t id, uint64_t keep)
{
    struct run run = *run_at(&heap->runs, id);
    const struct range *range = &heap->ranges[run.range];
    uint64_t first = chunk_number(range, run.address, true);
    int code = 0;
    for (uint64_t chunk = chunk_number(range, end_of(&run), false);
         chunk-- > first && !code && heap->mapped > keep;)
        code = is_mapped(range, chunk) ? flip_chunk(heap, range, chunk) : 0;
    settle(heap, id);
}

void packed_trim(struct heap *heap, uint64_t keep)
{
    if (heap->mapped > keep)
        launder(heap, CLEAN);
    for (int large = 1; large >= 0; large--) {
        uint64_t bytes = excess(heap->mapped, keep);
        for (uint32_t id = seize_idle(heap, large ? &heap->large : &heap->small, &bytes), next; id;
             id = next) {
            next = run_at(&heap->runs, id)->next;
            release(heap, id, keep);
        }
    }
}

/* Maps what is missing under a busy run. */
static int back(struct heap *heap, uint32_t id)
{
    struct run run = *run_at(&heap->runs, id);
    const struct range *range = &heap->ranges[run.range];
    uint64_t last = chunk_number(range, end_of(&run), true);
    for (uint64_t chunk = chunk_number(range, run.address, false); chunk < last;) {
        int code = is_mapped(range, chunk) ? 0 : flip_chunk(heap, range, chunk);
        uint64_t before = heap->mapped;
        if (code == -ENOMEM)
            packed_trim(heap, excess(before, (last - chunk - count_mapped(range, chunk, last))
                                                 << range->zone->chunk_shift));
        if (code && heap->mapped == before)
            return code;
        chunk += !code;
    }
    return 0;
}

int packed_alloc(struct heap *heap, uint64_t size, uint8_t stream, struct heap_block *block)
{
    struct zone *zone = zone_for(heap, size);
    uint32_t units = units_of(size), id, lead;
    if (size > LONGEST_RANGE || runs_reserve(&heap->runs, 1 + SLOW_RUNS))
        return -ENOSPC;
    launder(heap, stream);
    while (!(id = choose(heap, zone, units, stream, &lead))) {
        id = heap_add_range(heap, zone, round_up(size, UINT64_C(1) << zone->chunk_shift));
        if (!id)
            return -ENOSPC;
        file_run(heap, zone, id);
    }
    id = carve(heap, zone, id, lead, units);
    int code = back(heap, id);
    if (code) {
        /* Trimming may have passed its ticket by; if so, the next one must look again. */
        heap->streams[run_at(&heap->runs, id)->stream].laundered = 0;
        settle(heap, id);
    } else {
        *block = hand_out(heap, id, stream);
    }
    return code;
}

uint64_t packed_mapped(const struct heap *heap)
{
    return heap->mapped;
}

uint64_t packed_used(const struct heap *heap)
{
    return heap->used;
}
