#include "device/streams.h"

#include "device/context.h"
#include "device/fence.h"
#include "device/ordered.h"

struct stream_number {
    struct map_entry entry;
    uint8_t number;
};

bool streams_name(CUstream stream, struct stream_name *name)
{
    static PER_THREAD struct known {
        uint64_t key;
        struct context_ref context;
    } known[8];
    /* A green context has a legacy stream of its own, which only the driver can name. */
    struct context *current = stream == CU_STREAM_LEGACY ? context_current() : NULL;
    if (current && likely(!context_was_green(current))) {
        uint64_t key = UINT64_C(1) << 63 | LOAD(current->generation) << 16 | current->index;
        *name = (struct stream_name){key, current};
        return true;
    }
    unsigned long long id;
    if (unlikely(driver.cuStreamGetId(stream, &id)))
        return false;
    struct known *place = &known[id % COUNT(known)];
    if (unlikely(place->key != id + 1 || !context_ref_lives(place->context))) {
        struct context *context = context_of_stream(stream);
        if (!context)
            return false;
        *place = (struct known){id + 1, context_ref(context)};
    }
    *name = (struct stream_name){place->key, place->context.context};
    return true;
}

static struct heap *heap_of(const struct device *device)
{
    return device->ordered->owner.heap;
}

/* Returns 0 if nothing is pending. A dead context's work ended with it. */
static uint64_t seal_locked(struct device *device, uint8_t number)
{
    uint64_t ticket = packed_seal(heap_of(device), number);
    if (!ticket || context_ref_lives(device->ordered->streams.records[number].context))
        return ticket;
    packed_done(heap_of(device), number, ticket);
    return 0;
}

/* A stream whose work is done can hand its number, and its free blocks, to another. */
static uint8_t spare_number_locked(struct device *device)
{
    struct streams *streams = &device->ordered->streams;
    if (streams->count < PACKED_STREAMS - 1)
        return ++streams->count;
    for (int tried = 0; tried < PACKED_STREAMS; tried++) {
        uint8_t number = ++streams->victim;
        if (number && !seal_locked(device, number)) {
            map_remove(&streams->numbers,
                       map_find(&streams->numbers, streams->records[number].key));
            return number;
        }
    }
    return 0;
}

static SLOW uint8_t enter_locked(struct device *device, struct stream_name name)
{
    struct streams *streams = &device->ordered->streams;
    streams->numbers.record_size = sizeof(struct stream_number);
    struct stream_number *entered = map_insert(&streams->numbers, name.key);
    uint8_t number = entered ? spare_number_locked(device) : 0;
    if (number) {
        entered->number = number;
        streams->records[number] = (struct stream_record){name.key, context_ref(name.context)};
    } else if (entered) {
        map_remove(&streams->numbers, entered);
    }
    return number;
}

uint8_t streams_number_locked(struct device *device, struct stream_name name)
{
    struct streams *streams = &device->ordered->streams;
    if (unlikely(streams->records[streams->latest].key != name.key)) {
        const struct stream_number *found = map_find(&streams->numbers, name.key);
        streams->latest = found ? found->number : enter_locked(device, name);
    }
    return streams->latest;
}

void streams_seal(struct seal *seal, struct device *device, const struct context *context,
                  uint64_t key)
{
    const struct streams *streams = &device->ordered->streams;
    seal->device = device;
    seal->count = 0;
    device_lock(device);
    for (unsigned number = 1; number <= streams->count; number++) {
        const struct stream_record *record = &streams->records[number];
        bool covered = key ? record->key == key : record->context.context == context;
        uint64_t ticket = covered ? seal_locked(device, number) : 0;
        if (ticket)
            seal->streams[seal->count++] = (struct sealed){number, ticket};
    }
    device_unlock(device);
}

void streams_done(const struct seal *seal)
{
    if (!seal->count)
        return;
    device_lock(seal->device);
    for (const struct sealed *one = seal->streams; one < seal->streams + seal->count; one++)
        packed_done(heap_of(seal->device), one->number, one->ticket);
    device_unlock(seal->device);
}

/* The contexts in which a stream other than `but` has frees pending. Returns how many. */
static size_t busy_contexts(struct device *device, uint8_t but, struct context_ref *busy)
{
    const struct streams *streams = &device->ordered->streams;
    size_t count = 0;
    device_lock(device);
    for (unsigned number = 1; number <= streams->count; number++) {
        struct context_ref context = streams->records[number].context;
        size_t seen = 0;
        while (seen < count && busy[seen].context != context.context)
            seen++;
        if (number != but && seal_locked(device, number) && seen == count)
            busy[count++] = context;
    }
    device_unlock(device);
    return count;
}

static bool set_mark(struct mark *mark, struct device *device, struct context_ref context)
{
    mark->context = context;
    mark->event = NULL;
    streams_seal(&mark->seal, device, context.context, 0);
    return !fence_mark(context, &mark->event) && mark->event;
}

static void check_mark(struct mark *mark)
{
    if (mark->event && fence_passed(mark->context, mark->event, driver.cuEventQuery)) {
        mark->event = NULL;
        streams_done(&mark->seal);
    }
}

void streams_poll(struct device *device, uint8_t but)
{
    struct streams *streams = &device->ordered->streams;
    struct mark *marks = streams->marks, *end = marks + COUNT(streams->marks);
    struct context_ref busy[PACKED_STREAMS];
    for (struct mark *mark = marks; mark < end; mark++)
        check_mark(mark);
    for (size_t count = busy_contexts(device, but, busy); count--;) {
        struct mark *spare = NULL, *mark = marks;
        for (; mark < end && !(mark->event && mark->context.context == busy[count].context); mark++)
            spare = mark->event ? spare : mark;
        if (mark == end && spare && set_mark(spare, device, busy[count]))
            check_mark(spare);
    }
}

void streams_wait(struct device *device)
{
    struct context_ref busy[PACKED_STREAMS];
    for (size_t count = busy_contexts(device, 0, busy); count--;) {
        struct seal seal;
        streams_seal(&seal, device, busy[count].context, 0);
        CUresult result = fence_context(busy[count]);
        if (!result || driver_is_fatal(result))
            streams_done(&seal);
    }
}

void streams_adopt(struct device *device, CUstream stream, uint8_t number)
{
    struct context_ref busy[PACKED_STREAMS];
    RELAXED;
    for (size_t count = busy_contexts(device, number, busy); count--;) {
        struct mark mark;
        if (!set_mark(&mark, device, busy[count]))
            continue;
        if (!driver.cuStreamWaitEvent(stream, mark.event, 0)) {
            device_lock(device);
            for (const struct sealed *one = mark.seal.streams;
                 one < mark.seal.streams + mark.seal.count; one++)
                if (one->number != number)
                    packed_adopt(heap_of(device), one->number, one->ticket, number);
            device_unlock(device);
        }
        fence_passed(mark.context, mark.event, NULL);
    }
}
