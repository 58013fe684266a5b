/*
 * How much freed memory stays with us, and how it is given back under pressure.
 *
 * Freeing is how one process hands the card to another, so the cache is earned. A small reserve is
 * kept and the rest goes back in the free itself. The reserve grows when the program soon asks
 * again for what it gave back, and a janitor thread shrinks it when it stops. That thread lives
 * only while there is something to give back.
 */
#pragma once

#include "device/device.h"

/* After blocks have come back to the heap: gives back what may not stay, and unlocks the device. */
void cache_settle_and_unlock(struct context *context);

/* The heap has had to take this much new memory. */
void cache_missed_locked(struct context *context, uint64_t bytes);

/* Takes back the held blocks whose work is done, and heeds a limit that has been lowered. */
void cache_review(struct context *context);

void cache_after_capture(void);

/* Releases what is idle on the device: our chunks, and the driver's pools and graph memory. */
void cache_release(struct device *device);

/* After a pool has gained idle memory: has the janitor listen for a request to release it. */
void cache_offer(struct device *device);

/* At exit: the janitor makes no more driver calls. */
void cache_stop(void);

/* Waiting comes last, since it can deadlock a collective. */
enum relief_step { RELIEF_RELEASE, RELIEF_ASK_GROUP, RELIEF_WAIT };

/* The search for room for one request. */
struct relief {
    struct device *device;
    uint64_t credits;
    enum relief_step step, last_step;
    bool spares_ordered; /* the packed heap is the one asking, and trims itself no more than it must
                          */
};

static inline struct relief relief_begin(struct device *device)
{
    return (struct relief){device, LOAD(device->credits), RELIEF_RELEASE, RELIEF_WAIT, false};
}

/* Returns true when the request is worth trying again. Call with no lock held. */
bool relief_next(struct relief *relief);
