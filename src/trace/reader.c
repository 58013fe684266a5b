#include "trace/reader.h"

#include "base/folder.h"
#include "trace/pages.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define TERMINATE(text) ((text)[sizeof(text) - 1] = 0)

/* A walk over the pieces of one table, each clipped to what the file holds. */
struct walk {
    const struct trace *trace;
    enum extent_type type;
    uint32_t device;
    size_t item_size;
    uint64_t offset;
    const void *items;
    size_t count;
};

#define WALK(trace_, type_, device_, item)                         \
    {                                                              \
        trace_, type_, device_, sizeof(item), TRACE_ALIGN, NULL, 0 \
    }

static bool walk_next(struct walk *walk)
{
    uint64_t end = min_u64(walk->trace->header.end, walk->trace->size);
    while (walk->offset + sizeof(struct trace_extent) <= end) {
        const struct trace_extent *extent = (const void *)(walk->trace->data + walk->offset);
        if (!extent->bytes || extent->bytes % TRACE_ALIGN)
            return false;
        uint64_t present = min_u64(extent->bytes, end - walk->offset);
        walk->offset += present;
        if (extent->type == walk->type && extent->device == walk->device) {
            walk->items = extent + 1;
            walk->count = min_u64(extent->items, (present - sizeof(*extent)) / walk->item_size);
            return true;
        }
    }
    return false;
}

/* Copies up to `most` items of a table, with room for `spare` zeroed ones after them. */
static void *copy_table(struct walk walk, size_t most, size_t spare, size_t *count)
{
    size_t total = 0;
    for (struct walk counting = walk; walk_next(&counting);)
        total += counting.count;
    total = min_u64(total, most);
    char *items = calloc(total + spare, walk.item_size);
    for (*count = 0; items && walk_next(&walk);) {
        size_t piece = min_u64(walk.count, total - *count);
        memcpy(items + *count * walk.item_size, walk.items, piece * walk.item_size);
        *count += piece;
    }
    return items;
}

/* Makes room for one more item in an array that holds `count` and doubles when full. */
static bool grow(void *array, size_t count, size_t item_size)
{
    if (count & (count - 1))
        return true;
    void *larger = reallocarray(*(void **)array, count ? 2 * count : 1, item_size);
    if (larger)
        *(void **)array = larger;
    return larger;
}

static int read_notes(struct trace *trace)
{
    for (struct walk walk = WALK(trace, EXTENT_NOTES, 0, char); walk_next(&walk);) {
        for (uint64_t at = 0; at + sizeof(struct trace_note) <= walk.count;) {
            const struct trace_note *note = (const void *)((const char *)walk.items + at);
            if (!LOAD(note->type) || note->id != trace->note_count + 1)
                break;
            at += sizeof(*note) + round_up(note->bytes, 8);
            if (at > walk.count)
                break;
            if (!grow(&trace->notes, trace->note_count, sizeof(void *)))
                return -ENOMEM;
            trace->notes[trace->note_count++] = note;
        }
    }
    return 0;
}

static int read_sites(const struct trace *trace, struct trace_device *device)
{
    size_t count;
    device->sites =
        copy_table((struct walk)WALK(trace, EXTENT_SITES, device->index, struct trace_site),
                   device->lane.sites, KINDS, &count);
    if (!device->sites)
        return -ENOMEM;
    device->site_count = (uint32_t)max_u64(count, KINDS);
    for (uint32_t i = 0; i < device->site_count; i++)
        if (i < KINDS || device->sites[i].kind >= KINDS)
            device->sites[i].kind = i < KINDS ? i : KIND_PLAIN;
    for (struct trace_moment *m = device->lane.moments; m < device->lane.moments + MOMENTS; m++) {
        m->refusal.kind = m->refusal.kind < KINDS ? m->refusal.kind : KIND_PLAIN;
        m->site = m->site < device->site_count ? m->site : m->refusal.kind;
    }
    return 0;
}

static int read_devices(struct trace *trace)
{
    /* Never NULL, since callers add the count to it. */
    if (!grow(&trace->devices, 0, sizeof(struct trace_device)))
        return -ENOMEM;
    for (uint32_t index = 0; index < MAX_DEVICES; index++) {
        struct walk walk = WALK(trace, EXTENT_LANE, index, struct trace_lane);
        if (!walk_next(&walk) || !walk.count || !LOAD(((struct trace_lane *)walk.items)->total))
            continue;
        if (!grow(&trace->devices, trace->device_count, sizeof(struct trace_device)))
            return -ENOMEM;
        struct trace_device *device = &trace->devices[trace->device_count++];
        *device = (struct trace_device){.index = index, .lane = *(struct trace_lane *)walk.items};
        TERMINATE(device->lane.name);
        if (device->lane.timeline_shift > 53)
            device->lane.timeline_shift = TIMELINE_FIRST_SHIFT;
        if (read_sites(trace, device))
            return -ENOMEM;
    }
    return 0;
}

static int compare_pages(const void *a, const void *b)
{
    uint64_t first = ((const struct page_ref *)a)->first,
             second = ((const struct page_ref *)b)->first;
    return (first > second) - (first < second);
}

static int read_pages(struct trace *trace)
{
    struct trace_device *by_index[MAX_DEVICES] = {0};
    for (size_t i = 0; i < trace->device_count; i++)
        by_index[trace->devices[i].index] = &trace->devices[i];
    for (struct walk walk = WALK(trace, EXTENT_RING, 0, struct trace_page); walk_next(&walk);) {
        const struct trace_page *pages = walk.items;
        /* Pages are handed out in order, and at most one a device is still empty. */
        for (size_t i = 0, empty = 0; i < walk.count && empty <= MAX_DEVICES; i++) {
            uint64_t first = LOAD(pages[i].first);
            uint32_t index = LOAD(pages[i].device), count = LOAD(pages[i].count);
            struct trace_device *device = index < MAX_DEVICES ? by_index[index] : NULL;
            empty += !count;
            if (!device || !count || count > PAGE_EVENTS)
                continue;
            if (!grow(&device->pages, device->page_count, sizeof(struct page_ref)))
                return -ENOMEM;
            device->pages[device->page_count++] = (struct page_ref){&pages[i], first, count};
            device->events_in_ring += count;
            device->events = max_u64(device->events, first + count);
        }
    }
    for (struct trace_device *d = trace->devices; d < trace->devices + trace->device_count; d++)
        if (d->pages)
            qsort(d->pages, d->page_count, sizeof(struct page_ref), compare_pages);
    return 0;
}

static bool last_event(const struct trace_device *device, struct trace_event *last)
{
    struct trace_event events[PAGE_EVENTS];
    const struct page_ref *ref = device->page_count ? &device->pages[device->page_count - 1] : NULL;
    if (!ref || !page_copy(ref, device->index, events))
        return false;
    *last = events[ref->count - 1];
    return event_repair(last, device);
}

/* The writer's running totals may lag its last event; the live blocks do not. */
static void recount(struct trace_device *device)
{
    memset(device->lane.usage.requested, 0, sizeof(device->lane.usage.requested));
    for (uint32_t i = 0; i < device->site_count; i++) {
        struct trace_site *site = &device->sites[i];
        for (int moment = 0; moment < MOMENTS; moment++)
            site->at[moment] = trace_site_at(device, i, &device->lane.moments[moment]);
        site->epoch = UINT64_MAX;
        site->now = (struct trace_tally){0};
    }
    for (const struct trace_block *b = device->blocks; b < device->blocks + device->block_count;
         b++) {
        struct trace_site *site = &device->sites[b->site];
        site->now = (struct trace_tally){site->now.bytes + b->size, site->now.blocks + 1};
        device->lane.usage.requested[site->kind] += b->size;
    }
}

/* Death may have come between an allocation and the recording of its peak. */
static void raise_peak(struct trace_device *device)
{
    struct trace_lane *lane = &device->lane;
    struct trace_moment *peak = &lane->moments[MOMENT_PEAK];
    lane->peak_held = max_u64(lane->peak_held, lane->usage.held);
    if (peak->epoch &&
        trace_live(lane->flags, &peak->usage) >= trace_live(lane->flags, &lane->usage))
        return;
    *peak = (struct trace_moment){.epoch = 1, .time = device->last_time, .usage = lane->usage};
    for (uint32_t i = 0; i < device->site_count; i++)
        device->sites[i].at[MOMENT_PEAK] = device->sites[i].now;
}

static int read_blocks(const struct trace *trace, struct trace_device *device)
{
    size_t slots;
    device->blocks =
        copy_table((struct walk)WALK(trace, EXTENT_BLOCKS, device->index, struct trace_block),
                   SIZE_MAX, 1, &slots);
    if (!device->blocks)
        return -ENOMEM;
    struct trace_event last;
    if (last_event(device, &last)) {
        device->last_time = last.time;
        if (last.slot && last.slot <= slots && trace->ending != ENDING_RUNNING && !trace->cut_off)
            device->blocks[last.slot - 1] =
                last.type == EVENT_ALLOC ? trace_block_of(&last) : (struct trace_block){0};
    }
    for (size_t slot = 0; slot < slots; slot++) {
        struct trace_block block = device->blocks[slot];
        block.site = block.site < device->site_count ? block.site : KIND_PLAIN;
        if (block.address)
            device->blocks[device->block_count++] = block;
    }
    /* Where blocks are missing, the writer's totals are the better ones. */
    if (!trace->cut_off && !(trace->header.flags & TRACE_INCOMPLETE)) {
        recount(device);
        raise_peak(device);
    }
    return 0;
}

static int fail(struct trace_error *error, int code, const char *text)
{
    snprintf(error->text, sizeof(error->text), "%s", text ? text : strerror(-code));
    return code;
}

static const char *describe_stranger(const char *start)
{
    if (!memcmp(start, "\x1f\x8b", 2) ||
        !memcmp(start,
                "\xfd"
                "7zXZ",
                5) ||
        !memcmp(start, "\x28\xb5\x2f\xfd", 4) || !memcmp(start, "PK\3\4", 4))
        return "not a gpucap trace but a compressed file; unpack it first";
    if (*start == '\x80')
        return "not a gpucap trace; it looks like a pickle, such as a PyTorch snapshot";
    if (!memcmp(start, TRACE_MAGIC, strlen("GPUCAP")))
        return "this trace's line ends were converted; copy it again as a binary file";
    return "not a gpucap trace";
}

static int read_header(int fd, struct trace *trace, struct trace_error *error)
{
    struct stat status;
    struct trace_header *header = &trace->header;
    if (fstat(fd, &status))
        return fail(error, -errno, NULL);
    if (!S_ISREG(status.st_mode))
        return fail(error, -EINVAL, "not a gpucap trace: not a regular file");
    /* Asked first: once the claim is gone, the header no longer changes. */
    bool alive = file_is_claimed(fd, TRACE_LIVE_BYTE);
    ssize_t got = pread(fd, header, sizeof(*header), 0);
    if (got < 0 || fstat(fd, &status))
        return fail(error, -errno, NULL);
    if (memcmp(header->magic, TRACE_MAGIC, min_u64(got, sizeof(header->magic))) != 0)
        return fail(error, -EINVAL, describe_stranger(header->magic));
    if ((size_t)got < sizeof(*header))
        return fail(error, -ENODATA,
                    got ? "the trace is cut off inside its header" : "the file is empty");
    if (header->version != TRACE_VERSION) {
        snprintf(error->text, sizeof(error->text),
                 "trace format %u is unknown to this gpucap, which reads format %d; upgrade it",
                 header->version, TRACE_VERSION);
        return -ENOTSUP;
    }
    TERMINATE(header->host);
    TERMINATE(header->program);
    TERMINATE(header->script);
    trace->size = status.st_size;
    trace->cut_off = trace->size < header->end && header->end > TRACE_ALIGN;
    trace->ending = header->flags & TRACE_EXITED ? ENDING_EXITED
                    : alive                      ? ENDING_RUNNING
                                                 : ENDING_KILLED;
    /* Its parent knows better: a process may leave by _exit, or be killed while it exits. */
    if (header->outcome.pid && header->outcome.pid == header->pid) {
        trace->ending = header->outcome.signal ? ENDING_KILLED : ENDING_EXITED;
        header->status = header->outcome.status;
    }
    return 0;
}

static int load(int fd, struct trace *trace, bool whole, struct trace_error *error)
{
    int code = read_header(fd, trace, error);
    if (code)
        return code;
    void *data = mmap(NULL, trace->size, PROT_READ, MAP_SHARED, fd, 0);
    if (data == MAP_FAILED)
        return fail(error, -errno, NULL);
    trace->data = data;
    /* Notes come after the tables that refer to them, in case the writer is still running. */
    code = read_devices(trace);
    code = code ? code : read_notes(trace);
    code = code || !whole ? code : read_pages(trace);
    for (size_t i = 0; !code && whole && i < trace->device_count; i++)
        code = read_blocks(trace, &trace->devices[i]);
    return code ? fail(error, code, NULL) : 0;
}

static int open_trace(const char *path, bool whole, struct trace **out, struct trace_error *error)
{
    *out = NULL;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return fail(error, -errno, NULL);
    struct trace *trace = calloc(1, sizeof(*trace));
    bool made = trace && (trace->path = strdup(path));
    int code = made ? load(fd, trace, whole, error) : fail(error, -ENOMEM, NULL);
    close(fd);
    if (code)
        trace_close(trace);
    else
        *out = trace;
    return code;
}

int trace_open(const char *path, struct trace **trace, struct trace_error *error)
{
    return open_trace(path, true, trace, error);
}

int trace_open_summary(const char *path, struct trace **trace, struct trace_error *error)
{
    return open_trace(path, false, trace, error);
}

bool trace_is_file_name(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot && !strcmp(dot, TRACE_SUFFIX);
}

void trace_close(struct trace *trace)
{
    if (!trace)
        return;
    for (size_t i = 0; i < trace->device_count; i++) {
        free(trace->devices[i].sites);
        free(trace->devices[i].blocks);
        free(trace->devices[i].pages);
    }
    if (trace->data)
        munmap((void *)trace->data, trace->size);
    free(trace->devices);
    free(trace->notes);
    free(trace->path);
    free(trace);
}

const void *trace_note_body(const struct trace *trace, uint32_t id, enum note_type type,
                            size_t least)
{
    const struct trace_note *note = id && id <= trace->note_count ? trace->notes[id - 1] : NULL;
    return note && note->type == type && note->bytes >= least ? note + 1 : NULL;
}

const char *trace_note_string(const struct trace *trace, uint32_t id, enum note_type type,
                              size_t skip)
{
    const char *body = trace_note_body(trace, id, type, skip + 1);
    return body && !body[trace->notes[id - 1]->bytes - 1] ? body + skip : NULL;
}

const void *trace_record(const struct trace *trace, enum extent_type type, uint32_t device,
                         size_t size)
{
    struct walk walk = {trace, type, device, size, TRACE_ALIGN, NULL, 0};
    return walk_next(&walk) && walk.count ? walk.items : NULL;
}

const char *trace_variable(const struct trace *trace, const char *name)
{
    size_t length = strlen(name);
    const char *entry;
    /* The variables are the first notes. */
    for (uint32_t id = 1; (entry = trace_note_string(trace, id, NOTE_VARIABLE, 0)); id++)
        if (!strncmp(entry, name, length) && entry[length] == '=')
            return entry + length + 1;
    return NULL;
}

struct trace_tally trace_site_at(const struct trace_device *device, uint32_t site,
                                 const struct trace_moment *moment)
{
    const struct trace_site *totals = &device->sites[site];
    return moment->epoch > totals->epoch ? totals->now : totals->at[moment - device->lane.moments];
}

const char *trace_kind_name(enum kind kind)
{
    static const char *const names[KINDS] = {"plain", "pitched", "managed", "array",  "stream",
                                             "graph", "virtual", "pinned",  "tensor", "overhead"};
    return names[kind];
}
