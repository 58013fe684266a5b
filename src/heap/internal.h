/* The heap's layout, for its own files and its checker. */
#pragma once

#include "heap/heap.h"
#include "heap/runs.h"

enum state {
    RUN_HOLE,  /* nothing mapped */
    RUN_FREE,  /* mapped, and no block */
    RUN_STALE, /* like RUN_FREE, but only to be unmapped */
    RUN_USED,  /* a block */
    RUN_BUSY,  /* a slow call is working on it */
};

enum {
    MAX_RANGES = 48,
    SLOW_RUNS = 4, /* the most runs that one step of a slow call makes */
};

/* Blocks of one class. In the small zone a page is BINS units, so its last bin is of idle pages. */
struct zone {
    unsigned shift;      /* log2 of the unit */
    uint32_t page_units; /* 1 in the large zone */
    uint64_t next_range; /* bytes */
    struct bins bins[RUN_USED];
};

struct chunk {
    uint64_t handle;
    uint32_t pages; /* 0 unless a chunk starts on this page */
    bool exposed;
};

struct range {
    uint64_t base, bytes;
    struct zone *zone;
    struct chunk *chunks; /* one for each page */
    uint64_t *starts;     /* a bit for each unit: a block begins here */
};

struct heap {
    const struct heap_ops *ops;
    void *owner;
    unsigned page_shift;
    uint64_t idle;
    bool exposed; /* any chunk ever was */
    struct runs runs;
    unsigned range_count;
    struct range ranges[MAX_RANGES];
    struct zone small, large;
};

static inline struct zone *zone_for(struct heap *heap, uint64_t size)
{
    return size <= HEAP_SMALL ? &heap->small : &heap->large;
}

static inline struct chunk *chunk_on(const struct heap *heap, const struct range *range,
                                     uint64_t address)
{
    return &range->chunks[(address - range->base) >> heap->page_shift];
}

/* Takes a free run, hole or stale run out of its bin, and makes it busy. */
void heap_seize(struct heap *heap, uint32_t id);

/* Puts a run in the bins of `state`, merged with its like. */
void heap_settle(struct heap *heap, uint32_t id, enum state state);

/* Shortens a busy run to `units`, and settles the rest in `state`. */
void heap_shorten(struct heap *heap, uint32_t id, uint32_t units, enum state state);

/* Makes a block of a busy run. */
struct heap_block heap_hand_out(struct heap *heap, uint32_t id);
