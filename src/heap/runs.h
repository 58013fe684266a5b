/*
 * Runs of addresses, linked in address order, and bins that find the best fit among free ones.
 * The host cannot write to device memory, so runs live in an array and are known by index; 0 is
 * none. Each length up to EXACT_BINS units has a bin, and above that each doubling has 64, so a
 * search is two bit scans.
 */
#pragma once

#include "base/array.h"

enum { BINS = 4096, EXACT_BINS = 2048 };

struct run {
    uint64_t address;
    uint32_t units;
    uint32_t before, after; /* neighbours in the same range */
    uint32_t prev, next;    /* in its bin; `next` also chains spare runs */
    uint8_t state;          /* the rest is the heap's */
    uint8_t range;
    uint8_t stream;
    uint64_t ticket;
};

struct runs {
    struct array array;
    uint32_t made, spare;
};

struct bins {
    uint64_t summary; /* which words of `used` are not 0 */
    uint64_t used[BINS / 64];
    uint32_t heads[BINS];
};

/* Good until the next runs_reserve. */
static inline struct run *run_at(const struct runs *runs, uint32_t id)
{
    return (struct run *)runs->array.data + id;
}

/* Makes sure that the next `count` calls of run_new or run_split succeed. */
int runs_reserve(struct runs *runs, uint32_t count);

/* For the caller to fill in. */
uint32_t run_new(struct runs *runs);

/* Shortens a run to `units` of 2^shift bytes, and returns the rest as a new one. */
uint32_t run_split(struct runs *runs, uint32_t id, uint32_t units, unsigned shift);

/* Makes a run swallow the one after it. */
void run_absorb(struct runs *runs, uint32_t id);

static inline uint32_t bin_of(uint32_t units)
{
    if (units < EXACT_BINS)
        return units;
    int doublings = __builtin_clz(EXACT_BINS) - __builtin_clz(units);
    return EXACT_BINS + 64 * doublings + (units >> doublings) / (EXACT_BINS / 64) % 64;
}

void bins_insert(struct bins *bins, struct runs *runs, uint32_t id);
void bins_remove(struct bins *bins, struct runs *runs, uint32_t id);

/* A run of at least `units` from the lowest bin that has one, or 0. */
uint32_t bins_best_fit(const struct bins *bins, const struct runs *runs, uint32_t units);

/* A run from the highest bin in use, or 0. */
uint32_t bins_longest(const struct bins *bins);

/* The run after `id` in a walk from bins_longest downwards, or 0. */
uint32_t bins_next(const struct bins *bins, const struct runs *runs, uint32_t id);
