/* Where every byte of a card was in one scene, and for a failure why the request did not fit. */
#pragma once

#include "analysis/place.h"

/* The parts add up to the card, and those up to PART_FREE to the limit if there is one. */
enum part {
    PART_LIVE,
    PART_FRAMEWORK_CACHE,
    PART_OUTSIDE, /* allocated beside the framework */
    PART_ROUNDING,
    PART_CONTEXT,
    PART_OUR_CACHE,
    PART_GROUP, /* other processes under the same limit */
    PART_FREE,  /* that this process could have had */
    PART_NEIGHBOURS,
    PART_UNATTRIBUTED,
    PART_OVER_LIMIT, /* free on the card, but not for this process */
    PARTS,
};

enum bound { BOUND_CARD, BOUND_LIMIT, BOUND_FRAMEWORK };

struct sums {
    uint64_t parts[PARTS];
    enum bound bound;
    uint64_t room; /* the size of that bound; 0 for a framework's that the trace does not give */
    uint64_t card;
    bool census_known; /* otherwise other processes are among the unattributed bytes */
    struct trace_census census;
    /* The rest is for failures. */
    uint64_t request;   /* 0 for a context or module of unknown size */
    uint64_t needed;    /* the request as its allocator rounds it */
    uint64_t shortfall; /* needed, less what was free */
};

struct sums sums_of(struct scene scene);

/* What lay idle between live blocks at a failure; 0 if unknown, or plainly below the shortfall. */
uint64_t sums_holes(struct scene scene, const struct sums *sums);

/* A key for programs, such as "framework_cache". */
const char *sums_part_key(enum part part);

/* Words for people. */
const char *sums_part_label(struct scene scene, const struct sums *sums, enum part part);

/* "20.00 MiB", or "a context or module" if its size is not known. */
struct phrase sums_request_phrase(const struct sums *sums);

/* "the 4.00 GiB limit", "the 80.00 GiB card" or "PyTorch's own limit" */
struct phrase sums_bound_phrase(const struct sums *sums);

/* "card", "limit" or "framework" */
const char *sums_bound_key(enum bound bound);
