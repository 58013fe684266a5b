#include "heap/runs.h"

#include <errno.h>

int runs_reserve(struct runs *runs, uint32_t count)
{
    if (runs->made > INT32_MAX)
        return -ENOMEM;
    return array_reserve(&runs->array, (runs->made + 1 + count) * sizeof(struct run));
}

uint32_t run_new(struct runs *runs)
{
    uint32_t id = runs->spare;
    if (id)
        runs->spare = run_at(runs, id)->next;
    else
        id = ++runs->made;

    return id;
}

uint32_t run_split(struct runs *runs, uint32_t id, uint32_t units, unsigned shift)
{
    uint32_t rest = run_new(runs);
    struct run *run = run_at(runs, id), *tail = run_at(runs, rest);
    tail->address = run->address + ((uint64_t)units << shift);
    tail->units = run->units - units;
    tail->before = id;
    tail->after = run->after;
    tail->state = run->state;
    tail->range = run->range;
    tail->stream = run->stream;
    tail->ticket = run->ticket;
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

/* The bin's runs differ a little in length. A freed block is at its head, to serve its own size. */
static uint32_t search_bin(const struct bins *bins, const struct runs *runs, uint32_t units)
{
    enum { MOST_LOOKS = 8 };
    uint32_t best = 0, shortest = UINT32_MAX, id = bins->heads[bin_of(units)];
    for (int looks = 0; id && shortest != units && looks < MOST_LOOKS; looks++) {
        const struct run *run = run_at(runs, id);
        if (run->units >= units && run->units < shortest) {
            best = id;
            shortest = run->units;
        }
        id = run->next;
    }
    return best;
}

uint32_t bins_best_fit(const struct bins *bins, const struct runs *runs, uint32_t units)
{
    uint32_t bin = bin_of(units), word = bin / 64;
    uint32_t id = bins->used[word] >> bin % 64 & 1 ? search_bin(bins, runs, units) : 0;
    if (id)
        return id;
    uint64_t bits = bins->used[word] & (UINT64_MAX - 1) << bin % 64;
    if (!bits) {
        uint64_t words = bins->summary & (UINT64_MAX - 1) << word;
        if (!words)
            return 0;
        word = __builtin_ctzll(words);
        bits = bins->used[word];
    }
    return bins->heads[word * 64 + __builtin_ctzll(bits)];
}

static uint32_t highest_below(const struct bins *bins, uint32_t bin)
{
    uint32_t word = bin / 64;
    uint64_t bits = bins->used[word] & ~(UINT64_MAX << bin % 64);
    if (!bits) {
        uint64_t words = bins->summary & ~(UINT64_MAX << word);
        if (!words)
            return 0;
        word = 63 - __builtin_clzll(words);
        bits = bins->used[word];
    }
    return bins->heads[word * 64 + 63 - __builtin_clzll(bits)];
}

uint32_t bins_longest(const struct bins *bins)
{
    return highest_below(bins, BINS - 1);
}

uint32_t bins_next(const struct bins *bins, const struct runs *runs, uint32_t id)
{
    const struct run *run = run_at(runs, id);
    return run->next ?: highest_below(bins, bin_of(run->units));
}
