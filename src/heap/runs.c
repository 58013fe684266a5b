#include "heap/runs.h"

#include <errno.h>

int runs_reserve(struct runs *runs, uint32_t count)
{
    if (runs->made > INT32_MAX)
        return -ENOMEM;
    return array_reserve(&runs->array, (runs->made + 1 + count) * sizeof(struct run));
}

uint32_t run_new(struct runs *runs, struct run value)
{
    uint32_t id = runs->spare;
    if (id)
        runs->spare = run_at(runs, id)->next;
    else
        id = ++runs->made;
    *run_at(runs, id) = value;
    return id;
}

uint32_t run_split(struct runs *runs, uint32_t id, uint32_t units, unsigned shift)
{
    struct run *run = run_at(runs, id);
    uint32_t rest = run_new(runs, (struct run){.address = run->address + ((uint64_t)units << shift),
                                               .units = run->units - units,
                                               .before = id,
                                               .after = run->after,
                                               .state = run->state,
                                               .range = run->range});
    if (run->after)
        run_at(runs, run->after)->before = rest;
    run->after = rest;
    run->units = units;
    return rest;
}

void run_absorb(struct runs *runs, uint32_t id)
{
    struct run *run = run_at(runs, id), *gone = run_at(runs, run->after);
    gone->next = runs->spare;
    runs->spare = run->after;
    run->units += gone->units;
    run->after = gone->after;
    if (run->after)
        run_at(runs, run->after)->before = id;
}

void bins_insert(struct bins *bins, struct runs *runs, uint32_t id)
{
    struct run *run = run_at(runs, id);
    uint32_t bin = bin_of(run->units);
    run->prev = 0;
    run->next = bins->heads[bin];
    if (run->next)
        run_at(runs, run->next)->prev = id;
    bins->heads[bin] = id;
    bins->used[bin / 64] |= UINT64_C(1) << bin % 64;
    bins->summary |= UINT64_C(1) << bin / 64;
}

void bins_remove(struct bins *bins, struct runs *runs, uint32_t id)
{
    const struct run *run = run_at(runs, id);
    if (run->next)
        run_at(runs, run->next)->prev = run->prev;
    if (run->prev) {
        run_at(runs, run->prev)->next = run->next;
        return;
    }
    uint32_t bin = bin_of(run->units);
    bins->heads[bin] = run->next;
    if (!run->next && !(bins->used[bin / 64] &= ~(UINT64_C(1) << bin % 64)))
        bins->summary &= ~(UINT64_C(1) << bin / 64);
}

/* Runs this long are gigabytes each, so there are few. */
static SLOW uint32_t best_of_last_bin(const struct bins *bins, const struct runs *runs,
                                      uint32_t units)
{
    uint32_t best = 0;
    for (uint32_t id = bins->heads[BINS - 1]; id; id = run_at(runs, id)->next) {
        uint32_t length = run_at(runs, id)->units;
        if (length >= units && (!best || length < run_at(runs, best)->units))
            best = id;
    }
    return best;
}

uint32_t bins_best_fit(const struct bins *bins, const struct runs *runs, uint32_t units)
{
    if (unlikely(units > BINS))
        return best_of_last_bin(bins, runs, units);
    uint32_t word = bin_of(units) / 64;
    uint64_t bits = bins->used[word] & UINT64_MAX << bin_of(units) % 64;
    if (!bits) {
        uint64_t words = bins->summary & (UINT64_MAX - 1) << word;
        if (!words)
            return 0;
        word = __builtin_ctzll(words);
        bits = bins->used[word];
    }
    return bins->heads[word * 64 + __builtin_ctzll(bits)];
}

uint32_t bins_longest(const struct bins *bins)
{
    if (!bins->summary)
        return 0;
    int word = 63 - __builtin_clzll(bins->summary);
    return bins->heads[word * 64 + 63 - __builtin_clzll(bins->used[word])];
}
