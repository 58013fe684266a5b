#include "trace/prune.h"

#include "base/array.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

/*
 * A failure's trace gets this mode bit, which means nothing else on a file. Later passes can then
 * leave it alone without opening it.
 */
#define KEPT S_ISVTX

/* A file with no hole may be a killed process's. A small one is not worth a look for that. */
#define WORTH_SHRINKING (2 * MIB)

struct candidate {
    uint64_t modified, bytes;
    char name[NAME_MAX + 1];
};

struct pass {
    const char *folder;
    int fd;
    struct array candidates;
    size_t count;
    uint64_t bytes; /* of them all */
};

enum fate prune_fate(const struct trace *trace)
{
    if (trace->ending == ENDING_RUNNING)
        return FATE_RUNNING;
    if (trace->ending == ENDING_KILLED || trace->header.outcome.signal)
        return FATE_KILLED;
    for (size_t i = 0; i < trace->device_count; i++)
        if (trace_open_failure(&trace->devices[i].lane))
            return FATE_REFUSED;
    return FATE_CLEAN;
}

/* Pages are handed out in order, and each device has at most one that is still empty. */
static void punch_unused_pages(int fd, const struct trace *trace)
{
    const struct trace_page *ring = trace_record(trace, EXTENT_RING, 0, sizeof(*ring));
    if (!ring || trace->cut_off)
        return;
    uint64_t offset = (const char *)ring - trace->data, used = 0;
    const struct trace_extent *extent = (const struct trace_extent *)ring - 1;
    uint64_t room = excess(min_u64(extent->bytes, trace->size - offset), sizeof(*extent));
    uint64_t pages = min_u64(extent->items, room / sizeof(*ring));
    for (uint64_t empty = 0; used < pages && empty <= MAX_DEVICES; used++)
        empty = ring[used].count ? 0 : empty + 1;
    if (used < pages)
        fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                  (off_t)(offset + used * sizeof(*ring)), (off_t)((pages - used) * sizeof(*ring)));
}

static void put_away(const struct trace *trace, bool keep)
{
    struct stat status;
    int fd = open(trace->path, O_WRONLY | O_CLOEXEC | O_NOFOLLOW);
    if (fd < 0)
        return;
    if (!fstat(fd, &status)) {
        if (!(trace->header.flags & TRACE_EXITED)) {
            punch_unused_pages(fd, trace);
            futimens(fd, (struct timespec[]){status.st_atim, status.st_mtim});
        }
        if (keep)
            fchmod(fd, status.st_mode | KEPT);
    }
    close(fd);
}

/* Returns whether it is the trace of a clean run, and brings its size up to date. */
static bool examine(const struct pass *pass, struct candidate *candidate)
{
    char path[PATH_MAX + NAME_MAX + 2];
    struct trace *trace;
    struct stat status;
    snprintf(path, sizeof(path), "%s/%s", pass->folder, candidate->name);
    if (trace_open_summary(path, &trace, &(struct trace_error){""}))
        return false;
    enum fate fate = prune_fate(trace);
    bool left_by_exit = trace->header.flags & TRACE_EXITED;
    if (fate != FATE_RUNNING && (fate != FATE_CLEAN || !left_by_exit))
        put_away(trace, fate != FATE_CLEAN);
    if (!left_by_exit && !stat(path, &status))
        candidate->bytes = prune_disk_bytes(&status);
    trace_close(trace);
    return fate == FATE_CLEAN;
}

static void consider(struct pass *pass, const char *name)
{
    struct stat status;
    if (!trace_is_file_name(name) || fstatat(pass->fd, name, &status, AT_SYMLINK_NOFOLLOW) ||
        !S_ISREG(status.st_mode) || status.st_mode & KEPT ||
        array_reserve(&pass->candidates, (pass->count + 1) * sizeof(struct candidate)))
        return;
    struct candidate *candidate = (struct candidate *)pass->candidates.data + pass->count;
    candidate->modified = trace_modified(&status.st_mtim);
    candidate->bytes = prune_disk_bytes(&status);
    snprintf(candidate->name, sizeof(candidate->name), "%s", name);
    bool unshrunk = candidate->bytes > WORTH_SHRINKING &&
                    candidate->bytes + 2 * TRACE_ALIGN >= (uint64_t)status.st_size;
    if (unshrunk && !examine(pass, candidate))
        return;
    pass->count++;
    pass->bytes += candidate->bytes;
}

static int newest_first(const void *a, const void *b)
{
    uint64_t first = ((const struct candidate *)a)->modified,
             second = ((const struct candidate *)b)->modified;
    return (first < second) - (first > second);
}

static void keep_newest(const struct pass *pass, uint64_t most)
{
    struct candidate *candidates = pass->candidates.data;
    uint64_t bytes = 0;
    qsort(candidates, pass->count, sizeof(*candidates), newest_first);
    for (struct candidate *c = candidates; c < candidates + pass->count; c++)
        if (examine(pass, c) && (bytes += c->bytes) > most)
            unlinkat(pass->fd, c->name, 0);
}

void prune_folder(const char *folder, uint64_t total)
{
    DIR *entries = opendir(folder);
    if (!entries)
        return;
    struct pass pass = {.folder = folder, .fd = dirfd(entries)};
    if (!flock(pass.fd, LOCK_EX | LOCK_NB)) {
        for (const struct dirent *entry; (entry = readdir(entries));)
            consider(&pass, entry->d_name);
        /* This opens every file, so it makes enough room for many starts to come. */
        if (pass.bytes > total)
            keep_newest(&pass, total - total / 4);
        flock(pass.fd, LOCK_UN); /* a child forked meanwhile would keep the lock */
    }
    array_release(&pass.candidates);
    closedir(entries);
}
