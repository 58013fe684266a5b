/*
 * The blocks that were live at an earlier time, worked back from those live at the end and the
 * events since. A time before the ring's first event stands for that event's.
 */
#pragma once

#include "analysis/scene.h"

/* Oldest first. A block that has since been freed has lost its time, and comes last. */
struct blocks {
    struct trace_block *items; /* the caller frees them */
    size_t count;
};

/* The scene's device just before `time`, whatever its moment. */
struct blocks rewind_to(struct scene scene, uint64_t time);

/* Whether the ring still holds every event from `time` on. */
bool rewind_reaches(struct scene scene, uint64_t time);

/* The time of the ring's first event, or UINT64_MAX. */
uint64_t rewind_earliest(struct scene scene);

/* Tells a device's live blocks apart: a tensor may begin where its segment does. Whatever a
 * damaged trace says, blocks of two kinds never have one key. */
static inline uint64_t block_key(uint64_t address, uint32_t kind)
{
    return address << 4 | kind;
}
