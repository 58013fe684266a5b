/* A seeded generator, so that a failing test can be run again. */
#pragma once

#include <stdint.h>

static inline uint64_t random_next(uint64_t *state)
{
    *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    uint64_t mixed = (*state ^ *state >> 31) * UINT64_C(0xd6e8feb86659fd93);
    return mixed ^ mixed >> 29;
}

static inline uint64_t random_below(uint64_t *state, uint64_t bound)
{
    return (uint64_t)((__uint128_t)random_next(state) * bound >> 64);
}

/* From 1 to 2^bits, each magnitude as likely as the next. */
static inline uint64_t random_size(uint64_t *state, unsigned bits)
{
    uint64_t magnitude = UINT64_C(1) << random_below(state, bits + 1);
    return magnitude - random_below(state, (magnitude + 1) / 2);
}
