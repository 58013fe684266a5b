#include "analysis/surroundings.h"

#include "trace/host.h"

/* In a storm of refusals the recorder looks only now and then, so a census may be this far off. */
#define NEAR_ENOUGH (2 * SECOND)

static struct trace_host_sample newer(const struct trace_host_sample pair[2])
{
    struct trace_host_sample sample = pair[pair[1].epoch > pair[0].epoch];
    return sample.epoch ? sample : (struct trace_host_sample){0};
}

static uint64_t rise(uint64_t before, uint64_t after)
{
    return before == UNKNOWN_COUNT || after == UNKNOWN_COUNT ? UNKNOWN_COUNT
                                                             : excess(after, before);
}

bool surroundings_host(const struct trace *trace, struct host_story *story)
{
    const struct trace_host *stored = trace_record(trace, EXTENT_HOST, 0, sizeof(*stored));
    *story = (struct host_story){.cgroup_kills_since = UNKNOWN_COUNT,
                                 .kernel_kills_since = UNKNOWN_COUNT};
    if (!stored || !LOAD(stored->first.epoch))
        return false;
    struct trace_host host = *stored;
    struct trace_host_sample last = newer(host.latest);
    story->limited = host.source.limited;
    story->used_peak = host.used_peak;
    story->first = host.first;
    story->last = last.epoch ? last : host.first;
    story->failure = newer(host.failure);
    if (trace->ending == ENDING_KILLED) {
        struct host_kills now = host_kills_now(&host.source);
        story->cgroup_kills_since = rise(story->last.cgroup_kills, now.cgroup);
        story->kernel_kills_since = rise(story->last.kernel_kills, now.kernel);
    }
    return true;
}

static const struct trace_census *last_census(const struct trace_card *card)
{
    const struct trace_census *last = &card->latest[card->latest[1].epoch > card->latest[0].epoch];
    return last->epoch ? last : NULL;
}

/* A census is taken just after its refusal, so of those near `time` the next one is wanted. */
static const struct trace_census *census_at(const struct trace_card *card, uint64_t time)
{
    const struct trace_census *next = NULL, *previous = NULL;
    for (const struct trace_census *c = card->failures; c < card->failures + CARD_FAILURES; c++) {
        if (!c->epoch || excess(c->from, time) > NEAR_ENOUGH || excess(time, c->to) > NEAR_ENOUGH)
            continue;
        if (c->to >= time && (!next || c->to < next->to))
            next = c;
        if (c->to < time && (!previous || c->to > previous->to))
            previous = c;
    }
    return next ? next : previous;
}

bool surroundings_census(const struct trace *trace, const struct trace_device *device,
                         const struct trace_moment *failure, struct trace_census *census)
{
    const struct trace_card *card = trace_record(trace, EXTENT_CARD, device->index, sizeof(*card));
    const struct trace_census *found = NULL;
    if (card)
        found = failure ? census_at(card, failure->time) : last_census(card);
    *census = found ? *found : (struct trace_census){0};
    for (size_t i = 0; i < CENSUS_NEIGHBOURS; i++)
        census->largest[i].name[sizeof(census->largest[i].name) - 1] = 0;
    return found;
}
