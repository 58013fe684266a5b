#include "cap/cap.h"

#include "base/log.h"
#include "base/size.h"

#include <errno.h>
#include <string.h>

#define PATIENCE (500 * MILLISECOND)

struct cap cap_at(const struct ledger *ledger, int place)
{
    return (struct cap){ledger, place, &ledger->file->cards[place],
                        ledger->self ? &ledger->self->shares[place] : NULL};
}

static int add_card_locked(struct ledger_file *file, const struct cap_card *seen)
{
    if (file->card_count == MAX_DEVICES)
        return -1;
    struct ledger_card *card = &file->cards[file->card_count];
    *card = (struct ledger_card){.total = seen->total};
    card->limit = limits_resolve(&file->override, seen->number, seen->uuid, seen->total);
    memcpy(card->uuid, seen->uuid, UUID_BYTES);
    memcpy(card->name, seen->name, sizeof(card->name));
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&card->lock, &attributes);
    STORE(file->card_count, file->card_count + 1); /* for ledger_find_card */
    return (int)file->card_count - 1;
}

static void bring_limit_locked(const struct cap *cap, int number, uint64_t ours)
{
    const struct ledger_file *file = cap->ledger->file;
    uint64_t theirs = cap_limit(cap);
    if (ours == NO_LIMIT || ours == theirs || (theirs != NO_LIMIT && file->override.count))
        return;
    if (theirs != NO_LIMIT)
        log_warn("group \"%s\" has a limit of %s on device %d, and GPUCAP_LIMIT here says %s; "
                 "the lower holds",
                 file->group, SIZE(theirs), number, SIZE(ours));
    cap_set_limit(cap, min_u64(ours, theirs));
}

int cap_open(struct cap *cap, const struct ledger *ledger, const struct cap_card *card,
             const struct limits *limits)
{
    int lock = ledger_lock(ledger);
    int place = ledger_find_card(ledger->file, card->uuid);
    if (place < 0)
        place = add_card_locked(ledger->file, card);
    if (place >= 0) {
        *cap = cap_at(ledger, place);
        cap->share->number = card->number + 1;
        bring_limit_locked(cap, card->number,
                           limits_resolve(limits, card->number, card->uuid, card->total));
    }
    ledger_unlock(lock);
    return place < 0 ? -ENOSPC : 0;
}

struct cap_sum cap_others(const struct cap *cap)
{
    struct cap_sum sum = {0};
    const struct ledger_file *file = cap->ledger->file;
    for (uint32_t i = 0, count = LOAD(file->member_count); i < count; i++) {
        const struct ledger_share *share = &file->members[i].shares[cap->place];
        if (share != cap->share) {
            sum.held += LOAD(share->held);
            sum.cached += LOAD(share->cached);
        }
    }
    return sum;
}

static bool try_charge(const struct cap *cap, uint64_t bytes)
{
    if (pthread_mutex_lock(&cap->card->lock) == EOWNERDEAD)
        pthread_mutex_consistent(&cap->card->lock);
    bool fits = bytes <= excess(cap_limit(cap), cap_held(cap) + cap_others(cap).held);
    if (fits)
        cap_force(cap, bytes);
    pthread_mutex_unlock(&cap->card->lock);
    return fits;
}

bool cap_charge(const struct cap *cap, uint64_t bytes)
{
    if (!bytes || try_charge(cap, bytes))
        return true;
    if (!*cap->ledger->file->group)
        return false;
    ledger_reap(cap->ledger);
    return try_charge(cap, bytes);
}

static bool anyone_owes(const struct cap *cap, uint32_t summons)
{
    const struct ledger_file *file = cap->ledger->file;
    for (uint32_t i = 0, count = LOAD(file->member_count); i < count; i++) {
        const struct ledger_member *member = &file->members[i];
        if (member != cap->ledger->self && LOAD(member->shares[cap->place].cached) &&
            (int32_t)(summons - LOAD(member->answered)) > 0)
            return true;
    }
    return false;
}

bool cap_ask_others(const struct cap *cap)
{
    if (!cap_others(cap).cached)
        return false;
    uint32_t summons = ledger_summon(cap->ledger);
    uint64_t deadline = clock_now() + PATIENCE; /* a stopped member never answers */
    while (anyone_owes(cap, summons) && clock_now() < deadline) {
        nanosleep(&(struct timespec){.tv_nsec = MILLISECOND / 4}, NULL);
        ledger_reap(cap->ledger);
    }
    return true;
}

enum { UNSEEN = -1, DISPUTED = -2 };

static int number_of(const struct ledger_file *file, const struct ledger_member *viewer, int place)
{
    int number = UNSEEN;
    for (const struct ledger_member *m = file->members; m < file->members + file->member_count;
         m++) {
        int theirs = (int)m->shares[place].number - 1;
        if (m->pid && theirs != UNSEEN && (!viewer || m == viewer))
            number = number == UNSEEN || number == theirs ? theirs : DISPUTED;
    }
    return number;
}

static const char *check_names(const struct ledger_file *file, const int *numbers,
                               const struct limit *limit)
{
    unsigned named = 0;
    for (uint32_t place = 0; place < file->card_count; place++) {
        named += limit_names(limit, numbers[place], file->cards[place].uuid);
        if (limit->device >= 0 && (numbers[place] == DISPUTED || named > 1))
            return "the group's members number their GPUs differently; name them by UUID";
    }
    return named || limit->device == LIMIT_EVERY ? NULL
                                                 : "it names a GPU that the job does not see";
}

const char *cap_override(const struct ledger *ledger, const struct ledger_member *viewer,
                         const struct limits *limits)
{
    struct ledger_file *file = ledger->file;
    const char *problem = NULL;
    int numbers[MAX_DEVICES], lock = ledger_lock(ledger);
    for (int place = 0; place < MAX_DEVICES; place++)
        numbers[place] = number_of(file, viewer, place);
    for (unsigned i = 0; i < limits->count && !problem; i++)
        problem = check_names(file, numbers, &limits->items[i]);
    for (uint32_t place = 0; place < file->card_count && !problem; place++) {
        struct ledger_card *card = &file->cards[place];
        uint64_t limit = limits_resolve(limits, numbers[place], card->uuid, card->total);
        if (limit != NO_LIMIT)
            STORE(card->limit, limit);
    }
    if (!problem)
        file->override = *limits;
    ledger_unlock(lock);
    ledger_summon(ledger);
    return problem;
}
