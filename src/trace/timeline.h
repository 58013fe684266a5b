/* A device's whole run in a fixed number of spans, which double in length as the run goes on. */
#pragma once

#include "trace/format.h"

/* Notes the figures after an event. Times never go back. */
void timeline_add(struct trace_lane *lane, uint64_t time, uint64_t live, uint64_t held);

/* Clears the live figures so far, keeping what was held. */
void timeline_forget_live(struct trace_lane *lane);
