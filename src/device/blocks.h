/* Each device's table of live blocks, kept in step with its lane. */
#pragma once

#include "device/device.h"

void blocks_init(struct device *device);

/* Handles and addresses may coincide, so an array's key has a bit of its own. */
#define ARRAY_KEY(handle) ((uint64_t)(uintptr_t)(handle) | UINT64_C(1) << 63)

/*
 * Enters a new block, of which the caller fills in the key, size, run, context, kind and flags.
 * Returns false if there is no host memory for it.
 */
bool blocks_add_locked(struct device *device, const struct block *block, struct stack stack);

/*
 * A block on its way out. It leaves the table and the trace before the driver is asked, since from
 * then on its address may be handed out again.
 */
struct leaving {
    struct device *device;
    struct block block;
    struct stack stack;
    uint64_t bytes; /* to be credited */
};

void blocks_take_out_locked(struct device *device, struct block *block, struct leaving *leaving);

/* Finds the block on any device and returns it with that device locked, or returns NULL. */
struct block *blocks_find_and_lock(uint64_t key, struct device **device);

/* Credits a block that was taken out with BLOCK_LINGERS, now that its memory has gone. */
void blocks_release_locked(struct context *context, uint64_t address, uint64_t size,
                           enum kind kind);

/* The free failed, and the block lives on. */
void blocks_put_back_locked(struct leaving *leaving);

/* Credits it or puts it back, by the driver's result, which it returns. Ends the device's change.
 */
CUresult blocks_conclude(struct leaving *leaving, CUresult result);

enum { NATIVE_ALIGNMENT = 512 };

bool blocks_share_pages(uint64_t size, enum kind kind);

/* The driver has put such a block wherever it liked. */
void blocks_fill_gap(struct gaps *gaps, uint64_t size);

/* For a block that shares no page. Pools are charged for what they reserve, not by the block. */
uint64_t blocks_own_cost(uint64_t size, enum kind kind);

/* What a driver's block at this address would add to the charge. */
uint64_t blocks_cost_locked(struct device *device, uint64_t address, uint64_t size, enum kind kind);

/* For a block that is gone, with nothing left to fail. */
void blocks_forget_locked(struct device *device, struct block *block);

/* The driver has handed out this key again, so any block of ours there was freed unseen. */
void blocks_forget_stale_locked(struct device *device, uint64_t key);

/* Forgets all that died with the context. */
void blocks_bury_locked(struct context *context);
