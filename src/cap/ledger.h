/*
 * The limits and charges of one process or one group, in a small file that its members and the
 * tool map. There is no daemon: a member holds a claim on one byte of the file, which the kernel
 * drops when it dies, and whoever next needs its share clears it.
 *
 * Every shared figure changes by a single store, so death leaves nothing half done. The file's
 * lock guards joining and leaving; a card's mutex makes "check, then charge" one step.
 */
#pragma once

#include "base/options.h"

#include <pthread.h>

enum { LEDGER_VERSION = 1, MAX_MEMBERS = 1024 };

struct __attribute__((aligned(64))) ledger_card {
    pthread_mutex_t lock;
    uint8_t uuid[UUID_BYTES];
    uint64_t total;
    uint64_t limit;
    uint64_t context_bytes; /* the least that a member's context has taken; 0 if unknown */
    char name[64];
};

/* One member on one card. Only that member writes it while it lives. */
struct __attribute__((aligned(64))) ledger_share {
    uint64_t held, peak, refusals;
    uint64_t cached;   /* of `held`: what it may be able to give back if asked */
    uint32_t number;   /* 1 + CUDA's number in that process; 0 if it does not see the card */
    uint32_t nvml_pid; /* how NVML lists the member; 0 if unknown */
};

struct ledger_member {
    int32_t pid;       /* 0 in a vacant place */
    uint32_t answered; /* the last `summons` that it has acted on */
    uint64_t pid_namespace;
    char name[NAME_SIZE];
    struct ledger_share shares[MAX_DEVICES];
};

struct ledger_file {
    uint32_t version;
    uint32_t summons; /* a futex: raised when members should look at their caches */
    uint32_t card_count, member_count;
    char group[NAME_SIZE];
    struct limits override; /* the last from `gpucap limit`, which later members keep to */
    struct ledger_card cards[MAX_DEVICES];
    struct ledger_member members[MAX_MEMBERS]; /* the file ends after the last one ever used */
};

struct ledger {
    struct ledger_file *file;
    struct ledger_member *self; /* NULL for an onlooker */
    char path[256];             /* empty if the ledger is in private memory */
};

/* Joins the group, or if that is empty, starts a ledger of our own. 0 or a negative errno. */
int ledger_join(struct ledger *ledger, const char *group);

/* A ledger that nobody else can see. */
int ledger_join_private(struct ledger *ledger);

/* At exit. The charges stay until the process is gone, as its memory does. */
void ledger_leave(const struct ledger *ledger);

/* Looks at a running group. Returns 0, or -ENOENT if it has no living member. */
int ledger_open_group(struct ledger *ledger, const char *group);

/* Looks at each of this user's running ledgers, and deletes the dead ones. `visit` may be NULL. */
void ledger_each(void (*visit)(struct ledger *, void *), void *data);

void ledger_close(struct ledger *ledger);

/* Clears the shares of dead members. */
void ledger_reap(const struct ledger *ledger);

/* Takes the file's lock, for changing cards or the override. Returns what ledger_unlock needs. */
int ledger_lock(const struct ledger *ledger);
void ledger_unlock(int lock);

/* The card's place in the ledger, or -1. */
int ledger_find_card(const struct ledger_file *file, const uint8_t uuid[UUID_BYTES]);

/* A member's pid means something only to processes with the same value here. */
uint64_t ledger_pid_namespace(void);

/* Wakes every member that is in ledger_wait. Returns the new `summons`. */
uint32_t ledger_summon(const struct ledger *ledger);

/* Sleeps for `nanoseconds`, or until `summons` is no longer `seen`. */
void ledger_wait(const struct ledger *ledger, uint32_t seen, uint64_t nanoseconds);
