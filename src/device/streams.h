/*
 * The streams that have used a device's packed heap, and how far their work is known to have got.
 *
 * Nothing is recorded when a block is freed. We learn that work is done from the program's own
 * waits, or, when another stream needs the memory, from one event for a whole context. So no stream
 * handle is ever kept: it may be destroyed, or be another thread's.
 */
#pragma once

#include "device/device.h"
#include "heap/packed.h"

/* A stream, as looked up without a lock. */
struct stream_name {
    uint64_t key;
    struct context *context;
};

/* Returns false if the driver does not know the stream. */
bool streams_name(CUstream stream, struct stream_name *name);

/* The stream's number in the device's packed heap, or 0 if all are taken by streams still busy. */
uint8_t streams_number_locked(struct device *device, struct stream_name name);

/* What a wait that is about to begin will prove. */
struct seal {
    struct device *device;
    struct context *context; /* that is waited for, if known */
    uint8_t count;
    struct sealed {
        uint8_t number;
        uint64_t ticket;
    } streams[PACKED_STREAMS];
};

/* An event that a context will reach, and what that proves for one device's heap. */
struct mark {
    struct context_ref context;
    CUevent event; /* NULL in an unused place */
    struct seal seal;
};

struct streams {
    struct map numbers; /* by key */
    uint8_t count, victim, latest;
    struct stream_record {
        uint64_t key;
        struct context_ref context;
    } records[PACKED_STREAMS]; /* from 1 */
    struct mark marks[8];
};

/* For one stream, or if `key` is 0, for all of the context's. */
void streams_seal(struct seal *seal, struct device *device, const struct context *context,
                  uint64_t key);
void streams_done(const struct seal *seal);

/* The caller of the rest has `grow`. */

/* Finds out, without waiting, whether streams other than `but` have finished. */
void streams_poll(struct device *device, uint8_t but);

/* Waits for every stream that has freed something. */
void streams_wait(struct device *device);

/* Makes `stream` wait on the GPU for the other streams, and gives it their blocks. */
void streams_adopt(struct device *device, CUstream stream, uint8_t number);
