#include "cap/ledger.h"

#include "base/array.h"
#include "base/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/futex.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Not the temporary folder: members and the tool must meet whatever their TMPDIR. */
#define FOLDER "/dev/shm/gpucap-%u"
#define HEAD_BYTES offsetof(struct ledger_file, members)

enum { LOCK_BYTE = 0, FIRST_MEMBER_BYTE = 1 };

/* Puts the folder in `path`, and returns the end of it; NULL with errno set if it is not ours. */
static char *find_folder(struct ledger *ledger, bool make)
{
    *ledger = (struct ledger){0};
    int length = sprintf(ledger->path, FOLDER, geteuid());
    errno = make ? -folder_make(ledger->path) : 0;
    errno = errno ? errno : -folder_check_private(ledger->path);
    return errno ? NULL : ledger->path + length;
}

static void name_group(char *end, const char *group)
{
    end = stpcpy(end, "/group-");
    for (; *group; group++)
        end += sprintf(end, "%02x", (uint8_t)*group);
}

static int set_lock(int fd, short type)
{
    struct flock lock = {.l_type = type, .l_start = LOCK_BYTE, .l_len = 1};
    while (fcntl(fd, F_OFD_SETLKW, &lock))
        if (errno != EINTR)
            return -errno;
    return 0;
}

/* Returns a descriptor that holds the file's lock, or a negative errno. */
static int open_locked(const char *path, int flags)
{
    for (;;) {
        struct stat status;
        int fd = open(path, flags | O_RDWR | O_CLOEXEC | O_NOFOLLOW, 0600);
        if (fd < 0)
            return -errno;
        int code = set_lock(fd, F_WRLCK);
        if (!code && !fstat(fd, &status) && status.st_nlink)
            return fd;
        ledger_unlock(fd); /* it was swept away while we waited */
        if (code)
            return code;
    }
}

int ledger_lock(const struct ledger *ledger)
{
    return *ledger->file->group || !ledger->self ? open_locked(ledger->path, 0) : -1;
}

void ledger_unlock(int lock)
{
    /* Closing is not enough: a mapping, or a child forked meanwhile, would keep the lock. */
    if (lock >= 0) {
        set_lock(lock, F_UNLCK);
        close(lock);
    }
}

static bool has_members(int fd)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = FIRST_MEMBER_BYTE, .l_len = MAX_MEMBERS};
    return fcntl(fd, F_OFD_GETLK, &lock) || lock.l_type != F_UNLCK;
}

static void reap_locked(int fd, struct ledger_file *file)
{
    for (uint32_t i = 0; i < file->member_count; i++) {
        struct ledger_member *member = &file->members[i];
        if (!member->pid || file_is_claimed(fd, FIRST_MEMBER_BYTE + i))
            continue;
        for (uint32_t card = 0; card < file->card_count; card++)
            member->shares[card] = (struct ledger_share){0};
        STORE(member->pid, 0); /* last, so that if we die too, the next one starts again */
    }
}

void ledger_reap(const struct ledger *ledger)
{
    int lock = ledger_lock(ledger);
    if (lock >= 0)
        reap_locked(lock, ledger->file);
    ledger_unlock(lock);
}

static int map_locked(struct ledger *ledger, int fd)
{
    ledger->file = file_map(fd, 0, sizeof(*ledger->file));
    return ledger->file ? 0 : -errno;
}

static int take_place_locked(struct ledger *ledger, int fd)
{
    struct ledger_file *file = ledger->file;
    uint32_t i = 0;
    while (i < file->member_count && file->members[i].pid)
        i++;
    if (i == MAX_MEMBERS)
        return -EUSERS;
    int code = file_reserve(fd, HEAD_BYTES + i * sizeof(*ledger->self), sizeof(*ledger->self));
    code = code ? code : file_claim(fd, FIRST_MEMBER_BYTE + i);
    if (code)
        return code;
    ledger->self = &file->members[i];
    ledger->self->pid_namespace = ledger_pid_namespace();
    ledger->self->answered = LOAD(file->summons);
    STORE(file->member_count, (uint32_t)max_u64(file->member_count, i + 1));
    STORE(ledger->self->pid, getpid());
    return 0;
}

static int join_locked(struct ledger *ledger, int fd, const char *group)
{
    bool fresh = !has_members(fd);
    int code = file_reserve(fd, 0, HEAD_BYTES);
    code = code ? code : map_locked(ledger, fd);
    if (code)
        return code;
    if (fresh) {
        snprintf(ledger->file->group, NAME_SIZE, "%s", group);
        ledger->file->version = LEDGER_VERSION;
    }
    if (ledger->file->version != LEDGER_VERSION)
        return -EPROTO;
    reap_locked(fd, ledger->file);
    return take_place_locked(ledger, fd);
}

/* A new job starts clean. The dead file is replaced, not emptied: an onlooker may have it mapped.
 */
static int open_for_joining(const char *path)
{
    for (;;) {
        struct stat status;
        int fd = open_locked(path, O_CREAT);
        if (fd < 0 || has_members(fd) || fstat(fd, &status) || !status.st_size)
            return fd;
        int code = unlink(path) ? -errno : 0;
        ledger_unlock(fd);
        if (code)
            return code;
    }
}

int ledger_join(struct ledger *ledger, const char *group)
{
    ledger_each(NULL, NULL);
    char *end = find_folder(ledger, true);
    if (!end)
        return -errno;
    if (*group)
        name_group(end, group);
    else
        sprintf(end, "/process-%d-%" PRIx64, getpid(), clock_now());
    int fd = open_for_joining(ledger->path);
    int code = fd < 0 ? fd : join_locked(ledger, fd, group);
    ledger_unlock(fd);
    if (code)
        ledger_close(ledger);
    return code;
}

int ledger_join_private(struct ledger *ledger)
{
    *ledger = (struct ledger){.file = memory_map(sizeof(*ledger->file))};
    if (!ledger->file)
        return -ENOMEM;
    ledger->file->member_count = 1;
    ledger->self = ledger->file->members;
    ledger->self->pid = getpid();
    return 0;
}

void ledger_leave(const struct ledger *ledger)
{
    if (*ledger->path && !*ledger->file->group)
        unlink(ledger->path);
}

void ledger_close(struct ledger *ledger)
{
    memory_unmap(ledger->file, sizeof(*ledger->file));
    ledger->file = NULL;
}

/* Deletes the file if its job is over. Otherwise maps it, if `wanted`. */
static int look(struct ledger *ledger, bool wanted)
{
    int fd = open_locked(ledger->path, 0);
    if (fd < 0)
        return fd;
    bool running = has_members(fd);
    int code = running && wanted ? map_locked(ledger, fd) : -ENOENT;
    if (!running)
        unlink(ledger->path);
    if (!code && ledger->file->version != LEDGER_VERSION) {
        ledger_close(ledger);
        code = -EPROTO;
    }
    if (!code)
        reap_locked(fd, ledger->file);
    ledger_unlock(fd);
    return code;
}

int ledger_open_group(struct ledger *ledger, const char *group)
{
    char *end = find_folder(ledger, false);
    if (!end || strlen(group) >= NAME_SIZE)
        return -ENOENT;
    name_group(end, group);
    return look(ledger, true);
}

/* Asked without the lock, so that a stopped job never holds up the start of another. */
static bool seems_running(const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW);
    bool running = fd < 0 || has_members(fd) || file_is_claimed(fd, LOCK_BYTE);
    if (fd >= 0)
        close(fd);
    return running;
}

void ledger_each(void (*visit)(struct ledger *, void *), void *data)
{
    struct ledger ledger;
    char *end = find_folder(&ledger, false);
    DIR *folder = end ? opendir(ledger.path) : NULL;
    for (struct dirent *entry; folder && (entry = readdir(folder));) {
        snprintf(end, ledger.path + sizeof(ledger.path) - end, "/%.200s", entry->d_name);
        if (*entry->d_name == '.' || (!visit && seems_running(ledger.path)))
            continue;
        if (!look(&ledger, visit) && visit)
            visit(&ledger, data);
        ledger_close(&ledger);
    }
    if (folder)
        closedir(folder);
}

int ledger_find_card(const struct ledger_file *file, const uint8_t uuid[UUID_BYTES])
{
    for (uint32_t card = 0; card < LOAD(file->card_count); card++)
        if (!memcmp(file->cards[card].uuid, uuid, UUID_BYTES))
            return (int)card;
    return -1;
}

uint64_t ledger_pid_namespace(void)
{
    struct stat status;
    return stat("/proc/self/ns/pid", &status) ? 0 : status.st_ino;
}

uint32_t ledger_summon(const struct ledger *ledger)
{
    uint32_t summons = __atomic_add_fetch(&ledger->file->summons, 1, __ATOMIC_RELEASE);
    syscall(SYS_futex, &ledger->file->summons, FUTEX_WAKE, INT32_MAX, NULL, NULL, 0);
    return summons;
}

void ledger_wait(const struct ledger *ledger, uint32_t seen, uint64_t nanoseconds)
{
    struct timespec span = {(time_t)(nanoseconds / SECOND), (long)(nanoseconds % SECOND)};
    syscall(SYS_futex, &ledger->file->summons, FUTEX_WAIT, seen, &span, NULL, 0);
}
