#include "heap/internal.h"
#include "tests/random.h"
#include "tests/unit/card.h"
#include "tests/unit/unit.h"

#include <errno.h>

static struct heap *heap;

static void begin(uint64_t size, uint64_t page)
{
    card_begin(size);
    heap = heap_create(&card_operations, &card, page);
}

static int end(void **state)
{
    (void)state;
    card_end(heap);
    return 0;
}

/* The invariants. */

struct totals {
    uint64_t idle, chunked, used, binned;
};

/* A mapped run is made of whole chunks, or lies within one page's. */
static void check_chunks(const struct range *range, const struct run *run, uint64_t bytes)
{
    uint64_t page = UINT64_C(1) << heap->page_shift, at = run->address;
    if (run->state == RUN_HOLE) {
        assert_int_equal((at | bytes) % page, 0);
        for (size_t i = 0; i < card.chunk_count; i++)
            assert_false(overlap(at, bytes, card.chunks[i].address, card.chunks[i].bytes));
    } else if (range->zone == &heap->small) {
        assert_int_equal(at / page, (at + bytes - 1) / page);
        assert_int_equal(chunk_on(heap, range, at)->pages, 1);
    } else {
        for (; at < run->address + bytes; at += chunk_on(heap, range, at)->pages * page)
            assert_true(chunk_on(heap, range, at)->pages);
        assert_int_equal(at, run->address + bytes);
    }
}

static void check_range(const struct range *range, uint32_t id, struct totals *totals)
{
    uint64_t at = range->base, page = UINT64_C(1) << heap->page_shift;
    for (uint32_t before = 0; id; before = id, id = run_at(&heap->runs, id)->after) {
        const struct run *run = run_at(&heap->runs, id);
        uint64_t bytes = (uint64_t)run->units << range->zone->shift;
        assert_true(run->units && run->address == at && run->before == before);
        assert_int_not_equal(run->state, RUN_BUSY);
        if (before && run->state != RUN_USED && run_at(&heap->runs, before)->state == run->state)
            assert_true(range->zone == &heap->small && run->state != RUN_HOLE &&
                        !(at & (page - 1)));
        check_chunks(range, run, bytes);
        totals->used += run->state == RUN_USED;
        totals->binned += run->state != RUN_USED;
        totals->chunked += run->state == RUN_HOLE ? 0 : bytes;
        if (run->state == RUN_FREE || run->state == RUN_STALE)
            totals->idle += bytes >= page ? bytes : 0;
        at += bytes;
    }
    assert_int_equal(at, range->base + range->bytes);
}

/* Also finds the first run of each range, unless that is a block. */
static uint64_t check_bins(const struct zone *zone, enum state state, uint32_t *firsts)
{
    const struct bins *bins = &zone->bins[state];
    uint64_t count = 0;
    for (uint32_t word = 0; word < BINS / 64; word++) {
        assert_int_equal(bins->summary >> word & 1, !!bins->used[word]);
        for (uint64_t bits = bins->used[word]; bits; bits &= bits - 1) {
            uint32_t bin = word * 64 + __builtin_ctzll(bits), id = bins->heads[bin];
            assert_true(id);
            for (uint32_t prev = 0; id; prev = id, id = run_at(&heap->runs, id)->next, count++) {
                const struct run *run = run_at(&heap->runs, id);
                assert_true(run->prev == prev && run->state == state && bin_of(run->units) == bin);
                assert_ptr_equal(heap->ranges[run->range].zone, zone);
                firsts[run->range] = run->before ? firsts[run->range] : id;
            }
        }
    }
    return count;
}

static void check(void)
{
    uint32_t firsts[MAX_RANGES] = {0};
    struct totals seen = {0}, expected = {.idle = heap_idle(heap), .chunked = card.mapped};
    for (enum state state = RUN_HOLE; state < RUN_USED; state++)
        expected.binned +=
            check_bins(&heap->small, state, firsts) + check_bins(&heap->large, state, firsts);
    for (const struct slot *slot = slots; slot < slots + SLOTS; slot++) {
        if (!slot->size)
            continue;
        const struct run *run = run_at(&heap->runs, slot->block.id);
        assert_true(run->state == RUN_USED && run->address == slot->block.address);
        assert_int_equal((uint64_t)run->units << heap->ranges[run->range].zone->shift,
                         heap_span(heap, slot->size));
        assert_int_equal(run->address % (slot->size > HEAP_SMALL ? PAGE : 512), 0);
        assert_int_equal(heap_block_before(heap, run->address + slot->size - 1), run->address);
        firsts[run->range] = run->before ? firsts[run->range] : slot->block.id;
        expected.used++;
    }
    for (unsigned i = 0; i < heap->range_count; i++)
        check_range(&heap->ranges[i], firsts[i], &seen);
    assert_memory_equal(&seen, &expected, sizeof(seen));
}

/* The tests. */

static uint64_t take(int index, uint64_t size)
{
    struct heap_block block;
    assert_int_equal(heap_alloc(heap, size, &block), 0);
    slots[index] = (struct slot){block, size};
    check();
    return block.address;
}

static void give(int index)
{
    slots[index].size = 0;
    heap_free(heap, slots[index].block.id);
}

static void test_a_freed_block_serves_its_own_size_again(void **state)
{
    (void)state;
    begin(80 * GIB, PAGE);
    static const uint64_t sizes[] = {1, 512, 513, MIB, MIB + 1, 21 * MIB, 8 * GIB, 60 * GIB};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        struct heap_block again;
        uint64_t address = take(0, sizes[i]);
        assert_int_equal(card.chunk_count, 1);
        give(0);
        assert_true(heap_take(heap, sizes[i], &again));
        assert_int_equal(again.address, address);
        heap_free(heap, again.id);
        heap_trim(heap, 0);
    }
}

static void test_neighbours_merge_and_split_without_mapping(void **state)
{
    (void)state;
    begin(GIB, PAGE);
    uint64_t first = take(0, 4 * MIB);
    take(1, 6 * MIB);
    give(0);
    give(1);
    assert_int_equal(take(0, 10 * MIB), first);
    give(0);
    take(0, 4 * MIB);
    take(1, 6 * MIB);
    assert_int_equal(card.maps, 2);
}

static void test_a_small_block_does_not_pin_a_large_chunk(void **state)
{
    (void)state;
    begin(GIB, PAGE);
    take(0, GIB);
    give(0);
    take(0, 2 * MIB);
    heap_trim(heap, 0);
    assert_int_equal(card.mapped, 2 * MIB);
}

static void test_holes_between_live_blocks_serve_one_large_request(void **state)
{
    (void)state;
    begin(SLOTS * PAGE, PAGE);
    for (int i = 0; i < SLOTS; i++)
        take(i, PAGE);
    for (int i = 0; i < SLOTS; i += 2)
        give(i);
    take(0, SLOTS / 2 * PAGE);
    assert_int_equal(heap_alloc(heap, 1, &(struct heap_block){0}), -ENOMEM);
}

static void test_exposed_chunks_are_never_used_again(void **state)
{
    (void)state;
    begin(GIB, PAGE);
    for (uint64_t size = KIB; size < GIB; size *= 64) {
        heap_expose(heap, take(0, size));
        give(0);
        assert_false(heap_take(heap, size, &(struct heap_block){0}));
        assert_true(heap_wants_trim(heap, GIB));
        heap_trim(heap, GIB);
        assert_int_equal(card.mapped, 0);
    }
}

static void test_ranges_shrink_to_what_can_be_reserved(void **state)
{
    (void)state;
    begin(GIB, PAGE);
    card.longest_range = 100 * MIB;
    for (int i = 0; i < 8; i++)
        take(i, 99 * MIB);
    assert_int_equal(heap_alloc(heap, 101 * MIB, &(struct heap_block){0}), -ENOSPC);
    assert_int_equal(heap_alloc(heap, UINT64_MAX, &(struct heap_block){0}), -ENOSPC);
    assert_false(heap_take(heap, UINT64_MAX, &(struct heap_block){0}));
    check();
}

static struct slot *in_slow_call;

static void quick_step(void)
{
    int index = (int)random_below(&card.seed, SLOTS);
    struct slot *slot = &slots[index];
    uint64_t size = random_size(&card.seed, 27);
    if (slot->size)
        give(index);
    else if (slot != in_slow_call && heap_take(heap, size, &slot->block))
        slot->size = size;
}

static void random_step(bool exact)
{
    int index = (int)random_below(&card.seed, SLOTS);
    struct slot *slot = in_slow_call = &slots[index];
    uint64_t size = random_size(&card.seed, random_below(&card.seed, 50) ? 28 : 34);
    uint64_t page = UINT64_C(1) << heap->page_shift, busy = card.mapped - heap_idle(heap);
    if (!random_below(&card.seed, 30)) {
        heap_trim(heap, size);
        assert_true(!exact || !heap_wants_trim(heap, size));
    } else if (slot->size && !random_below(&card.seed, 20)) {
        heap_expose(heap, slot->block.address);
    } else if (slot->size) {
        give(index);
    } else if (!heap_alloc(heap, size, &slot->block)) {
        slot->size = size;
    } else if (exact) { /* refused only if the driver would have had to */
        assert_true(busy + round_up(size, page) > card.size);
        assert_int_equal(heap_idle(heap), 0);
    }
}

static void test_random_programs_keep_every_invariant(void **state)
{
    for (uint64_t seed = 0; seed < 24; seed++) {
        begin(seed % 3 ? GIB : 40 * GIB, seed % 5 ? PAGE : 2 * PAGE);
        card.seed = seed;
        card.fail_one_in = seed & 1 ? 9 : 0;
        card.meanwhile = seed & 2 ? quick_step : NULL;
        for (int step = 0; step < 1500; step++) {
            random_step(!(seed & 3));
            check();
        }
        end(state);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(test_a_freed_block_serves_its_own_size_again, end),
        cmocka_unit_test_teardown(test_neighbours_merge_and_split_without_mapping, end),
        cmocka_unit_test_teardown(test_a_small_block_does_not_pin_a_large_chunk, end),
        cmocka_unit_test_teardown(test_holes_between_live_blocks_serve_one_large_request, end),
        cmocka_unit_test_teardown(test_exposed_chunks_are_never_used_again, end),
        cmocka_unit_test_teardown(test_ranges_shrink_to_what_can_be_reserved, end),
        cmocka_unit_test(test_random_programs_keep_every_invariant),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
