/* Folders and files that only their user may enter, and locks that end with their process. */
#pragma once

#include "base/basics.h"

/* Makes `path` and its parents. Returns 0 or a negative errno. */
int folder_make(const char *path);

/*
 * For a folder at a guessable name in a shared place: returns 0 if it is a real folder of this
 * user's that nobody else can write to, or a negative errno.
 */
int folder_check_private(const char *path);

/* Whether `path` is on a network or FUSE file system, where a mapped write can fault. */
bool folder_is_remote(const char *path);

/* Whether `ulimit -f` allows a file this long. Crossing it raises SIGXFSZ, which would end the job.
 */
bool file_may_reach(uint64_t bytes);

/* Gives a file real space, so that a write through a mapping cannot find the disk full. */
int file_reserve(int fd, uint64_t offset, uint64_t bytes);

/* Maps part of a file shared and writable, and keeps it from forked children; NULL on failure. */
void *file_map(int fd, uint64_t offset, uint64_t bytes);

/*
 * Locks one byte for as long as `fd` or a mapping made through it lasts. Another process can then
 * tell, from any PID namespace, that the holder lives. Returns 0 or a negative errno.
 */
int file_claim(int fd, uint64_t byte);

/* Whether that byte is claimed through some other opening of the file. */
bool file_is_claimed(int fd, uint64_t byte);
