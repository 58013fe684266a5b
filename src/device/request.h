/*
 * A call that the driver serves and that takes memory. It is charged beforehand, tried again after
 * each step of relief if the limit or the card refuses it, and recorded if it is refused for good.
 */
#pragma once

#include "device/cache.h"

struct request {
    struct device *device;
    uint64_t size; /* as the program gave it */
    enum kind kind;
    struct stack stack;
    uint64_t cost;                                       /* the most that it is expected to take */
    uint64_t (*estimate)(const struct request *request); /* if set, gives `cost` at each try */
    /* If set and true once `cost` cannot be had, the call is made on what is already charged. */
    bool (*may_fit)(const struct request *request);
    uint32_t pool; /* these two are for `may_fit` */
    struct context *context;

    uint64_t charged;
    CUresult result;
    bool called;
    struct relief relief;
};

/* Returns true while the call should be made, its result going to `request->result`. */
bool request_again(struct request *request);

/* Makes the call for as long as that may help. On success, request_settle must follow. */
#define REQUEST(request, call)          \
    ({                                  \
        while (request_again(request))  \
            (request)->result = (call); \
        (request)->result;              \
    })

/*
 * Changes the charge to what the call really took. If that does not fit, it is charged all the
 * same and false is returned: undo the call and credit it, then request_refuse.
 */
bool request_settle(struct request *request, uint64_t bytes);

/* Call once the books are in order, to let the device be measured again. */
void request_finish(struct request *request);

/* Finishes, records that the limit refused the request, and returns the code for that. */
CUresult request_refuse(struct request *request);

/* For a call of unknown cost that our idle memory must never cause to fail. */
struct retry {
    struct relief relief;
    bool begun;
};

bool retry_again(struct retry *retry);

#define RETRY(call)                                                                   \
    ({                                                                                \
        struct retry retry = {0};                                                     \
        CUresult retried;                                                             \
        do                                                                            \
            retried = (call);                                                         \
        while (unlikely(retried == CUDA_ERROR_OUT_OF_MEMORY) && retry_again(&retry)); \
        retried;                                                                      \
    })
