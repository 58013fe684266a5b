#include "trace/lane.h"

#include "trace/file.h"
#include "trace/timeline.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

/* The first piece of a table fills one extent, less room for its header. */
#define FIRST_PIECE(type) (TRACE_ALIGN / sizeof(type) - 2)

static inline void *table_item(const struct lane_table *table, uint32_t index, uint32_t first,
                               size_t item_size)
{
    int piece = 31 - __builtin_clz(index / first + 1);
    return (char *)table->pieces[piece] + (index - first * ((1u << piece) - 1)) * item_size;
}

#define ITEM(table, type, index) ((type *)table_item(table, index, FIRST_PIECE(type), sizeof(type)))

static SLOW bool table_grow(struct lane *lane, struct lane_table *table, enum extent_type type,
                            uint32_t first, size_t item_size)
{
    int piece = 31 - __builtin_clz(table->room / first + 1);
    if (piece > 19) /* indexes would outgrow 32 bits */
        return false;
    table->pieces[piece] = trace_file_extend(type, lane->device, first << piece, item_size);
    table->room += table->pieces[piece] ? first << piece : 0;
    return table->pieces[piece];
}

#define HAS_ROOM(lane, table, extent, type)    \
    (likely((table)->count < (table)->room) || \
     table_grow(lane, table, extent, FIRST_PIECE(type), sizeof(type)))

static struct trace_block *block_in(const struct lane *lane, uint32_t slot)
{
    return ITEM(&lane->blocks, struct trace_block, slot - 1);
}

static struct trace_site *site_at(const struct lane *lane, uint32_t index)
{
    return ITEM(&lane->sites, struct trace_site, index);
}

static uint32_t take_slot(struct lane *lane)
{
    uint32_t slot = lane->spare_slot;
    if (slot)
        lane->spare_slot = block_in(lane, slot)->site;
    else if (HAS_ROOM(lane, &lane->blocks, EXTENT_BLOCKS, struct trace_block))
        slot = ++lane->blocks.count;
    return slot;
}

static bool add_site(struct lane *lane, uint32_t stack, enum kind kind)
{
    if (!HAS_ROOM(lane, &lane->sites, EXTENT_SITES, struct trace_site))
        return false;
    *site_at(lane, lane->sites.count++) = (struct trace_site){.stack = stack, .kind = kind};
    STORE(lane->state->sites, lane->sites.count); /* for the reader */
    return true;
}

static uint32_t find_site(struct lane *lane, uint32_t stack, enum kind kind)
{
    struct array *numbers = &lane->site_numbers[kind];
    if (!stack || !lane->recording || array_reserve(numbers, (stack + 1) * sizeof(uint32_t)))
        return kind;
    uint32_t *number = (uint32_t *)numbers->data + stack;
    if (unlikely(!*number) && add_site(lane, stack, kind))
        *number = lane->sites.count - 1;
    return *number ?: kind;
}

/* The site's running total, once the moments since its last change have their copies. */
static struct trace_tally *tally_to_change(struct lane *lane, uint32_t index)
{
    struct trace_site *site = site_at(lane, index);
    if (site->epoch != lane->epoch) {
        for (int moment = 0; moment < MOMENTS; moment++)
            if (lane->state->moments[moment].epoch > site->epoch)
                site->at[moment] = site->now;
        STORE(site->epoch, lane->epoch); /* the reader now takes `at` */
        __atomic_signal_fence(__ATOMIC_SEQ_CST);
    }
    return &site->now;
}

/* Call before the block is counted. This is what shows a leak that is slower than the ring. */
static void note_climb(struct lane *lane, const struct trace_event *alloc)
{
    struct trace_site *site = site_at(lane, alloc->site);
    struct trace_climb *climb = &site->climb;
    uint64_t bytes = site->now.bytes + alloc->size;
    if (site->now.bytes <= climb->most / 2) {
        *climb = (struct trace_climb){bytes, alloc->time, alloc->time, lane->frees, lane->frees, 1};
    } else if (bytes > climb->most) {
        climb->rises += climb->frees_rose != lane->frees;
        climb->most = bytes;
        climb->rose = alloc->time;
        climb->frees_rose = lane->frees;
    }
}

/* Stamps the event and commits it to the ring. */
static inline __attribute__((always_inline)) void commit(struct lane *lane,
                                                         struct trace_event *event)
{
    const struct trace_usage *usage = &lane->state->usage;
    event->time = ticker_now(&lane->ticker);
    event->thread = trace_thread();
    event->held = event->kind == KIND_TENSOR ? usage->framework : usage->held;
    struct trace_page *page = lane->page;
    if (unlikely(!page || page->count == PAGE_EVENTS))
        page = lane->page = trace_file_turn_page(page, lane->device, lane->events);
    lane->events++;
    if (likely(page)) {
        page->events[page->count] = *event;
        STORE(page->count, page->count + 1); /* for the reader */
        /* The ring is larger than the caches, and the unlock would wait for a store that missed. */
        __builtin_prefetch((char *)&page->events[page->count] + 2 * sizeof(*event), 1);
    }
    /* The tables must not change first: death is like a signal, at any instruction. */
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
}

/* Opens a moment for writing; it does not count until it is sealed. */
static struct trace_moment *begin_moment(struct lane *lane, int index, uint64_t time)
{
    struct trace_moment *moment = &lane->state->moments[index];
    if (index != MOMENT_PEAK) /* a half-written peak is still nearly the peak */
        STORE(moment->epoch, 0);
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    moment->time = time;
    moment->usage = lane->state->usage;
    return moment;
}

static void seal_moment(struct lane *lane, struct trace_moment *moment)
{
    STORE(moment->epoch, ++lane->epoch); /* for the reader */
}

static void after_event(struct lane *lane, uint64_t time)
{
    struct trace_lane *state = lane->state;
    if (state->usage.held > state->peak_held)
        state->peak_held = state->usage.held;
    if (lane->live > lane->peak) {
        lane->peak = lane->live;
        seal_moment(lane, begin_moment(lane, MOMENT_PEAK, time));
    }
    if (lane->recording)
        timeline_add(state, time, lane->live, state->usage.held);
}

/* From the first tensor on, "live" means tensors, and what was measured in segments is void. */
static SLOW void count_tensors(struct lane *lane)
{
    lane->live = lane->peak = 0;
    timeline_forget_live(lane->state);
    STORE(lane->state->moments[MOMENT_PEAK].epoch, 0);
    lane->state->flags |= LANE_TENSORS;
}

static bool bears_on(const struct trace_moment *failure, struct lane_block block)
{
    /* The segment that a retry gets does not mean that the tensor has been had. */
    return failure->epoch && (failure->refusal.kind != KIND_TENSOR || block.kind == KIND_TENSOR) &&
           (failure->refusal.kind == KIND_PINNED) == (block.kind == KIND_PINNED);
}

static uint64_t room_at(const struct lane *lane, const struct trace_moment *failure)
{
    return min_u64(failure->usage.limit, lane->state->total);
}

/* More than the memory would hold at once, and not just a moment's small change while unwinding. */
static bool has_worked_on(const struct lane *lane, int index)
{
    const struct trace_moment *failure = &lane->state->moments[index];
    uint64_t room = room_at(lane, failure);
    return lane->since[index].total / 2 >= room &&
           (lane->since[index].largest >= room / 16 || trace_time() - failure->time >= 10 * SECOND);
}

static SLOW void note_recovery(struct lane *lane, struct lane_block block, uint32_t caller)
{
    for (int index = MOMENT_FIRST_FAILURE; index < MOMENTS; index++) {
        struct trace_moment *failure = &lane->state->moments[index];
        if (failure->recovered || !bears_on(failure, block))
            continue;
        lane->since[index].total += block.size;
        lane->since[index].largest = max_u64(lane->since[index].largest, block.size);
        failure->recovered =
            failure->caller == caller ||
            (failure->thread == trace_thread() && block.size >= failure->refusal.size) ||
            has_worked_on(lane, index);
    }
    lane->failing = trace_open_failure(lane->state);
}

void lane_succeed(struct lane *lane)
{
    for (int index = MOMENT_FIRST_FAILURE; index < MOMENTS; index++) {
        struct trace_moment *failure = &lane->state->moments[index];
        uint64_t wanted = min_u64(failure->refusal.size, room_at(lane, failure));
        if (lane->since[index].largest >= max_u64(wanted / 16, 1))
            failure->recovered = true;
    }
}

static struct trace_event event_of(enum event_type type, struct lane_block block)
{
    return (struct trace_event){.type = type,
                                .address = block.address,
                                .size = block.size,
                                .kind = block.kind,
                                .stream = block.stream,
                                .site = block.kind};
}

uint32_t lane_alloc(struct lane *lane, struct lane_block block, struct stack stack)
{
    struct trace_event event = event_of(EVENT_ALLOC, block);
    if (unlikely(block.kind == KIND_TENSOR && !(lane->state->flags & LANE_TENSORS)))
        count_tensors(lane);
    if (unlikely(lane->failing))
        note_recovery(lane, block, stack.caller);
    if (lane->recording) {
        event.slot = take_slot(lane);
        if (likely(event.slot))
            event.site = find_site(lane, stack.id, block.kind);
        commit(lane, &event);
        if (likely(event.slot))
            *block_in(lane, event.slot) = trace_block_of(&event);
        note_climb(lane, &event);
        struct trace_tally *tally = tally_to_change(lane, event.site);
        *tally = (struct trace_tally){tally->bytes + block.size, tally->blocks + 1};
    }
    lane->state->usage.requested[block.kind] += block.size;
    lane->live += trace_is_live(lane->state->flags, block.kind) ? block.size : 0;
    after_event(lane, event.time);
    return event.slot;
}

/* PyTorch does not report emptying its cache, but it cannot reserve more than the driver gave. */
static void bound_framework(struct trace_usage *usage)
{
    uint64_t given = usage->requested[KIND_PLAIN] + usage->requested[KIND_VIRTUAL];
    usage->framework = min_u64(usage->framework, given);
}

void lane_free(struct lane *lane, struct lane_block block, uint32_t slot)
{
    struct trace_event event = event_of(EVENT_FREE, block);
    if (lane->recording) {
        struct trace_block *stored = slot ? block_in(lane, slot) : NULL;
        event.slot = slot;
        if (likely(stored))
            event.site = stored->site;
        commit(lane, &event);
        if (likely(stored)) {
            *stored = (struct trace_block){.site = lane->spare_slot};
            lane->spare_slot = slot;
        }
        struct trace_tally *tally = tally_to_change(lane, event.site);
        *tally = (struct trace_tally){tally->bytes - block.size, tally->blocks - 1};
        lane->frees++;
    }
    lane->state->usage.requested[block.kind] -= block.size;
    if (block.kind == KIND_PLAIN || block.kind == KIND_VIRTUAL)
        bound_framework(&lane->state->usage);
    lane->live -= trace_is_live(lane->state->flags, block.kind) ? block.size : 0;
    after_event(lane, event.time);
}

struct stack lane_stack_of(const struct lane *lane, uint32_t slot)
{
    return (struct stack){.id = slot ? site_at(lane, block_in(lane, slot)->site)->stack : 0};
}

/* How much it would cost to forget this failure for a new one from `caller`. */
static uint64_t worth(const struct trace_moment *failure, uint32_t caller, uint64_t newest)
{
    if (failure->recovered || !failure->epoch)
        return failure->epoch;
    bool repeated = failure->caller == caller && failure->epoch != newest;
    return failure->epoch + ((repeated ? UINT64_C(1) : UINT64_C(2)) << 62);
}

static int failure_to_replace(const struct trace_lane *state, uint32_t caller)
{
    const struct trace_moment *open = trace_open_failure(state);
    uint64_t newest = open ? open->epoch : 0;
    int best = MOMENT_FAILURE;
    for (int index = MOMENT_FAILURE + 1; index < MOMENTS; index++)
        if (worth(&state->moments[index], caller, newest) <
            worth(&state->moments[best], caller, newest))
            best = index;
    return best;
}

static void keep_failure(struct lane *lane, int index, const struct trace_event *event,
                         struct trace_refusal refusal, uint32_t caller)
{
    struct trace_moment *failure = begin_moment(lane, index, event->time);
    failure->refusal = refusal;
    failure->site = event->site;
    failure->caller = caller;
    failure->thread = trace_thread();
    failure->recovered = false;
    lane->since[index].total = lane->since[index].largest = 0;
    seal_moment(lane, failure);
}

void lane_refusal(struct lane *lane, struct trace_refusal refusal, struct stack stack)
{
    struct trace_event event = event_of(
        EVENT_REFUSAL, (struct lane_block){
                           .address = refusal.refuser, .size = refusal.size, .kind = refusal.kind});
    event.site = find_site(lane, stack.id, refusal.kind);
    commit(lane, &event);
    lane->state->refusals++;
    if (!lane->state->moments[MOMENT_FIRST_FAILURE].epoch)
        keep_failure(lane, MOMENT_FIRST_FAILURE, &event, refusal, stack.caller);
    keep_failure(lane, failure_to_replace(lane->state, stack.caller), &event, refusal,
                 stack.caller);
    lane->failing = true;
    after_event(lane, event.time);
}

void lane_remark(struct lane *lane, enum event_type type, uint64_t address, uint64_t size)
{
    struct trace_event event = {.type = type, .address = address, .size = size};
    if (lane->recording)
        commit(lane, &event);
    after_event(lane, event.time);
}

int lane_open(struct lane *lane, uint32_t device, const uint8_t uuid[UUID_BYTES], const char *name,
              uint64_t total)
{
    *lane = (struct lane){.device = device};
    struct trace_lane *state = trace_file_extend(EXTENT_LANE, device, 1, sizeof(*state));
    lane->recording = state;
    lane->state = state = state ? state : memory_map(sizeof(*state));
    if (!state)
        return -ENOMEM;
    state->usage.limit = UINT64_MAX;
    state->timeline_shift = TIMELINE_FIRST_SHIFT;
    memcpy(state->uuid, uuid, UUID_BYTES);
    snprintf(state->name, sizeof(state->name), "%s", name);
    STORE(state->total, total); /* the reader ignores a lane until then */
    for (int kind = 0; kind < KINDS && lane->recording; kind++)
        lane->recording = add_site(lane, 0, kind);
    return 0;
}
