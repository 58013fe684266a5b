/*
 * The machine's cards as NVML sees them, whatever CUDA_VISIBLE_DEVICES says. Thread-safe. NVML is
 * loaded at the first call; where it is missing, every answer is "unknown". None starts CUDA.
 */
#pragma once

#include "base/basics.h"

struct card {
    uint8_t uuid[UUID_BYTES];
    char name[96];
    uint64_t total; /* less what the driver reserves, so as CUDA gives it */
    uint64_t free;
};

struct card_user {
    uint32_t pid;  /* in a container, perhaps the host's */
    bool measured; /* if not, `bytes` is 0 */
    uint64_t bytes;
};

enum { MAX_CARD_USERS = 512 };

/* 0 if unknown. */
unsigned cards_count(void);

bool cards_by_index(unsigned index, struct card *card);
bool cards_by_uuid(const uint8_t uuid[UUID_BYTES], struct card *card);

/* `handle` is an nvmlDevice_t. */
bool cards_by_handle(void *handle, struct card *card);

/* The processes that have a context on the card. Returns how many, or -1 if unknown. */
int cards_users(const uint8_t uuid[UUID_BYTES], struct card_user users[MAX_CARD_USERS]);

enum { CARD_HIDDEN = -1, CARD_AMBIGUOUS = -2 };

/* The number that CUDA would give the card in this process, worked out without starting it. */
int cards_cuda_number(const uint8_t uuid[UUID_BYTES]);

/* Why other hardware might reach a GPU's memory on this machine, or NULL if none can. */
const char *cards_why_not_alone(int cuda_devices);
