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

#define LONGEST_RANGE (256 * GIB)

/* Unless the heap is packed, a page of small blocks has this many units. */
enum { PAGE_UNITS = 4096 };

/* Blocks of one class: small or large. */
struct zone {
    unsigned shift;       /* log2 of the unit */
    unsigned cell_shift;  /* log2 of a length in which at most one block begins */
    unsigned chunk_shift; /* log2 of the least chunk; in a packed heap, of every chunk */
    uint32_t page_units;  /* 1 in the large zone */
    uint64_t next_range;  /* bytes */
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
    uint64_t *starts;     /* a bit for each cell: a block begins here */
    uint64_t *mapped;     /* in a packed heap, a bit for each chunk */
    uint16_t *offsets;    /* in units, of each cell's block; only where a cell has several units */
};

/* In a packed heap, the free runs that one stream may use; for stream 0, that all may. */
struct stream {
    uint64_t freed, sealed, done, laundered; /* the latest ticket of each kind */
    struct bins bins[2];                     /* small, large */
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

    struct stream *streams; /* NULL unless packed, and the rest is unused */
    unsigned stream_count;
    uint64_t mapped, used;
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

/* The rest serves both kinds of heap. */

/* Makes a block of a busy run. */
struct heap_block heap_hand_out(struct heap *heap, uint32_t id);

void heap_forget_start(struct heap *heap, const struct run *run);

/* Slow. Returns a busy run of at least `least` bytes of new addresses, or 0. */
uint32_t heap_add_range(struct heap *heap, struct zone *zone, uint64_t least);

/* Slow. */
int heap_map_chunk(struct heap *heap, const struct range *range, uint64_t address, uint64_t bytes);
int heap_unmap_chunk(struct heap *heap, const struct range *range, uint64_t address);
