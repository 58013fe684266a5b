/*
 * Keeps the default folder of traces from growing without end. Each process does this as it
 * starts its trace, since many users never run the tool. Only clean runs are ever deleted.
 */
#pragma once

#include "trace/reader.h"

#include <sys/stat.h>

/* The disk space that the traces of clean runs may take. */
#define PRUNE_TOTAL (512 * MIB)

enum fate { FATE_CLEAN, FATE_RUNNING, FATE_REFUSED, FATE_KILLED };

/* FATE_REFUSED is for a process that exited after a refusal that it did not get over. */
enum fate prune_fate(const struct trace *trace);

/* The disk space that a file really takes. */
static inline uint64_t prune_disk_bytes(const struct stat *status)
{
    return (uint64_t)status->st_blocks * 512;
}

/*
 * Deletes the oldest traces of clean runs once they take over `total`, and returns to the disk
 * what killed processes had reserved and never used. Does nothing if another process is at it.
 */
void prune_folder(const char *folder, uint64_t total);
