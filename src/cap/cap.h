/* One member's account on one card. Thread-safe; only cap_charge takes a lock. */
#pragma once

#include "cap/ledger.h"

struct cap {
    const struct ledger *ledger;
    int place; /* of the card in the ledger */
    struct ledger_card *card;
    struct ledger_share *share; /* NULL for an onlooker */
};

struct cap_card {
    int number; /* CUDA's */
    uint8_t uuid[UUID_BYTES];
    char name[64];
    uint64_t total;
};

/*
 * Enters a card that this member sees. Of different limits in one group the lowest holds, unless
 * `gpucap limit` has set one. Returns 0, or -ENOSPC if the group has too many cards.
 */
int cap_open(struct cap *cap, const struct ledger *ledger, const struct cap_card *card,
             const struct limits *limits);

/* The account at a place in the ledger. */
struct cap cap_at(const struct ledger *ledger, int place);

/* Charges `bytes` if they fit beside all that living members hold. */
bool cap_charge(const struct cap *cap, uint64_t bytes);

/* For memory that has been taken already. */
static inline void cap_force(const struct cap *cap, uint64_t bytes)
{
    __atomic_add_fetch(&cap->share->held, bytes, __ATOMIC_RELEASE);
}

static inline void cap_credit(const struct cap *cap, uint64_t bytes)
{
    __atomic_sub_fetch(&cap->share->held, bytes, __ATOMIC_RELEASE);
}

static inline uint64_t cap_held(const struct cap *cap)
{
    return LOAD(cap->share->held);
}

static inline uint64_t cap_limit(const struct cap *cap)
{
    return LOAD(cap->card->limit);
}

static inline void cap_set_limit(const struct cap *cap, uint64_t limit)
{
    STORE(cap->card->limit, limit);
}

struct cap_sum {
    uint64_t held, cached;
};

/* What the other members hold, the unreaped dead among them. */
struct cap_sum cap_others(const struct cap *cap);

/* Asks the other members to release their caches, and waits a moment. False if none has one. */
bool cap_ask_others(const struct cap *cap);

/*
 * Changes the limits of a running ledger, taking device numbers as `viewer` sees them, or if that
 * is NULL, as all members do. Returns NULL, or why nothing was changed.
 */
const char *cap_override(const struct ledger *ledger, const struct ledger_member *viewer,
                         const struct limits *limits);
