#include "trace/file.h"

#include "base/array.h"
#include "base/folder.h"
#include "base/log.h"
#include "trace/identity.h"
#include "trace/prune.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/fs.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { LONGEST_TEXT = 4000 };

static struct {
    pthread_mutex_t lock;
    struct trace_header *header; /* NULL if there is no trace */
    char path[PATH_MAX + NAME_MAX + 1];
    ino_t inode;
    uint64_t began; /* by clock_now */

    struct trace_page *ring;
    bool *owned; /* for each page, whether a device is filling it */
    uint64_t pages;
    uint64_t turned; /* pages handed out or passed over */

    char *notes, *notes_end;
    uint64_t notes_bytes; /* in all their extents */
    uint32_t note_count;
} file = {.lock = PTHREAD_MUTEX_INITIALIZER};

uint64_t trace_time(void)
{
    return clock_now() - file.began;
}

uint32_t trace_thread(void)
{
    static PER_THREAD uint32_t thread;
    if (unlikely(!thread))
        thread = (uint32_t)syscall(SYS_gettid);
    return thread;
}

const char *trace_file_path(void)
{
    return file.header ? file.path : NULL;
}

/* Returns the new extent's items, or NULL with errno set. */
static void *append(int fd, struct trace_header *header, struct trace_extent extent,
                    size_t item_size)
{
    extent.bytes = round_up(sizeof(extent) + extent.items * item_size, TRACE_ALIGN);
    errno = -file_reserve(fd, header->end, extent.bytes);
    struct trace_extent *mapped = errno ? NULL : file_map(fd, header->end, extent.bytes);
    if (!mapped)
        return NULL;
    *mapped = extent;
    STORE(header->end, header->end + extent.bytes); /* for the reader's walk */
    return mapped + 1;
}

/* We keep no descriptor: a program that closes them all would have us write to a file of its own.
 */
static int reopen(void)
{
    struct stat status;
    int fd = open(file.path, O_RDWR | O_CLOEXEC | O_NOFOLLOW);
    if (fd < 0 || (!fstat(fd, &status) && status.st_ino == file.inode))
        return fd;
    close(fd);
    errno = ESTALE;
    return -1;
}

static void *extend_locked(enum extent_type type, uint32_t device, uint64_t items, size_t item_size)
{
    if (!file.header || file.header->flags & TRACE_INCOMPLETE)
        return NULL;
    int saved = errno, fd = reopen();
    struct trace_extent extent = {.type = type, .device = device, .items = items};
    void *added = fd < 0 ? NULL : append(fd, file.header, extent, item_size);
    if (!added) {
        __atomic_or_fetch(&file.header->flags, TRACE_INCOMPLETE, __ATOMIC_RELEASE);
        log_warn("cannot grow %s: %m; the job goes on, and the trace is incomplete", file.path);
    }
    if (fd >= 0)
        close(fd);
    errno = saved;
    return added;
}

void *trace_file_extend(enum extent_type type, uint32_t device, uint64_t items, size_t item_size)
{
    pthread_mutex_lock(&file.lock);
    void *added = extend_locked(type, device, items, item_size);
    pthread_mutex_unlock(&file.lock);
    return added;
}

static struct trace_page *oldest_unowned_locked(void)
{
    for (uint64_t tried = 0; tried < file.pages; tried++) {
        uint64_t index = file.turned++ % file.pages;
        if (!file.owned[index]) {
            file.owned[index] = true;
            return &file.ring[index];
        }
    }
    return NULL;
}

SLOW struct trace_page *trace_file_turn_page(struct trace_page *full, uint32_t device,
                                             uint64_t first)
{
    pthread_mutex_lock(&file.lock);
    if (full)
        file.owned[full - file.ring] = false;
    struct trace_page *page = oldest_unowned_locked();
    if (page) {
        /* Emptied before it is relabelled, so that a reader never gives old events a new owner. */
        STORE(page->count, 0);
        STORE(page->device, device);
        STORE(page->first, first);
    }
    pthread_mutex_unlock(&file.lock);
    return page;
}

static struct trace_note *place_note_locked(size_t bytes)
{
    if (bytes > (size_t)(file.notes_end - file.notes)) {
        uint64_t room =
            round_up(bytes + sizeof(struct trace_extent) + file.notes_bytes / 2, TRACE_ALIGN) -
            sizeof(struct trace_extent);
        char *notes = extend_locked(EXTENT_NOTES, 0, room, 1);
        if (!notes)
            return NULL;
        file.notes = notes;
        file.notes_end = notes + room;
        file.notes_bytes += room;
    }
    file.notes += bytes;
    return (struct trace_note *)(file.notes - bytes);
}

uint32_t trace_note(enum note_type type, const void *head, size_t head_bytes, const void *tail,
                    size_t tail_bytes)
{
    uint32_t id = 0;
    pthread_mutex_lock(&file.lock);
    struct trace_note *note =
        place_note_locked(sizeof(*note) + round_up(head_bytes + tail_bytes, 8));
    if (note) {
        if (head_bytes)
            memcpy(note + 1, head, head_bytes);
        if (tail_bytes)
            memcpy((char *)(note + 1) + head_bytes, tail, tail_bytes);
        note->bytes = (uint32_t)(head_bytes + tail_bytes);
        id = note->id = ++file.note_count;
        STORE(note->type, type); /* for the reader's walk */
    }
    pthread_mutex_unlock(&file.lock);
    return id;
}

uint32_t trace_note_text(enum note_type type, const void *head, size_t head_bytes, const char *text)
{
    char cut[LONGEST_TEXT];
    snprintf(cut, sizeof(cut), "%s", text);
    return trace_note(type, head, head_bytes, cut, strlen(cut) + 1);
}

/* Creates the file and returns its descriptor, or -1 with errno set. */
static int create(const struct options *options, const struct trace_header *header)
{
    char folder[PATH_MAX];
    errno = -folder_make(options->dir);
    if (!errno && options->default_dir)
        errno = -folder_check_private(options->dir);
    /* An absolute path survives the program's chdir. */
    if (errno || !realpath(options->dir, folder))
        return -1;
    if (options->default_dir)
        prune_folder(folder, PRUNE_TOTAL);
    snprintf(file.path, sizeof(file.path), "%s/%s-%d-%" PRIx64 TRACE_SUFFIX, folder,
             identity_file_stem(header).text, header->pid, header->started);
    return open(file.path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
}

/* On a copy-on-write file system, rewriting a reserved page could still find the disk full. */
static void write_in_place(int fd)
{
    int flags;
    if (!ioctl(fd, FS_IOC_GETFLAGS, &flags))
        ioctl(fd, FS_IOC_SETFLAGS, &(int){flags | FS_NOCOW_FL});
}

/* Returns false with errno set. */
static bool lay_out(int fd, const struct trace_header *initial, uint64_t pages)
{
    struct stat status;
    write_in_place(fd);
    file_claim(fd, TRACE_LIVE_BYTE);
    /* Written, not reserved first: a kill in between would leave zeros, which are no trace. */
    errno = file_may_reach(sizeof(*initial)) ? 0 : EFBIG;
    if (errno || pwrite(fd, initial, sizeof(*initial), 0) < 0 || fstat(fd, &status))
        return false;
    struct trace_header *header = file_map(fd, 0, sizeof(*header));
    if (!header)
        return false;
    file.owned = memory_map(pages);
    struct trace_extent ring = {.type = EXTENT_RING, .items = pages};
    file.ring = file.owned ? append(fd, header, ring, sizeof(struct trace_page)) : NULL;
    if (!file.ring) {
        memory_unmap(file.owned, pages);
        munmap(header, sizeof(*header));
        return false;
    }
    file.pages = pages;
    file.inode = status.st_ino;
    file.header = header;
    return true;
}

void trace_file_open(const struct options *options, uint32_t driver_version)
{
    file.began = clock_now();
    if (!options->ring_bytes)
        return;
    struct trace_header header = {
        .started = clock_read(CLOCK_REALTIME),
        .driver_version = driver_version,
        .asked_mode = options->mode,
    };
    identity_describe(&header);
    trace_file_open_as(options, header);
}

void trace_file_open_as(const struct options *options, struct trace_header header)
{
    memcpy(header.magic, TRACE_MAGIC, sizeof(header.magic));
    header.version = TRACE_VERSION;
    header.end = TRACE_ALIGN;
    int fd = create(options, &header);
    if (fd < 0 || !lay_out(fd, &header, options->ring_bytes / sizeof(struct trace_page))) {
        log_warn("cannot write a trace in %s: %m; the job goes on without one (see GPUCAP_DIR)",
                 options->dir);
        if (fd >= 0)
            unlink(file.path);
    } else if (folder_is_remote(file.path)) {
        log_warn("%s is on a network file system, where an outage can crash the job; "
                 "set GPUCAP_DIR to a local folder",
                 options->dir);
    }
    if (fd >= 0)
        close(fd);
    for (char **entry = environ; entry && *entry; entry++)
        if (identity_may_record(*entry))
            trace_note_text(NOTE_VARIABLE, NULL, 0, *entry);
}

/* Other threads may go on recording, so the ring first shrinks to a little more than it holds. */
static void return_unused_pages_locked(void)
{
    uint64_t pages = file.turned + MAX_DEVICES;
    uintptr_t start = round_up((uintptr_t)(file.ring + pages), TRACE_ALIGN);
    uintptr_t end = (uintptr_t)(file.ring + file.pages) & ~(uintptr_t)(TRACE_ALIGN - 1);
    if (pages < file.pages && start < end) {
        file.pages = pages;
        madvise((void *)start, end - start, MADV_REMOVE);
    }
}

void trace_file_exit(int status)
{
    if (!file.header)
        return;
    file.header->status = status & 0xff;
    file.header->ended = trace_time();
    __atomic_or_fetch(&file.header->flags, TRACE_EXITED, __ATOMIC_RELEASE);
    /* A signal handler may exit while its own thread holds the lock. */
    if (!pthread_mutex_trylock(&file.lock)) {
        return_unused_pages_locked();
        pthread_mutex_unlock(&file.lock);
    }
}
