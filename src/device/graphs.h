/*
 * Memory that graphs allocate. The driver takes it when a graph is launched, keeps it for all
 * graphs together, and frees it in ways we cannot pair up. So it is charged as one block, by the
 * driver's own figure, and a launch is refused if what its nodes ask for cannot fit.
 */
#pragma once

#include "device/request.h"

/* Each follows the call, and returns its result. */
CUresult graphs_instantiated(const CUgraphExec *exec, CUgraph graph, CUresult result);
CUresult graphs_trimmed(int device, CUresult result);

/* Before the call. */
void graphs_forget(CUgraphExec exec);

/* Fills in a request for a graph that allocates, or returns false. */
bool graphs_request(CUgraphExec exec, struct request *request);
CUresult graphs_launched(CUgraphExec exec, struct request *request);

#define LAUNCH_GRAPH(exec, call)                                        \
    ({                                                                  \
        struct request launch;                                          \
        !graphs_request(exec, &launch)                                \
            ? RETRY(call)                                             \
            : REQUEST(&launch, call) ?: graphs_launched(exec, &launch); \
    })

void graphs_refresh(struct device *device);

/* With `wait`, first waits for the launches that still hold memory. */
void graphs_trim(struct device *device, bool wait);
