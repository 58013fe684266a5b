/*
 * One story for every question about a pointer: a block of ours, or one imported from another
 * process's heap, looks exactly like one from the driver, and freed space looks like nothing.
 */
#pragma once

#include "device/device.h"

/* A copy of what is known of a live block. */
struct view {
    uint64_t base, size, serial;
    struct context *context;
    int device; /* where the memory is */
    uint8_t flags;
    bool imported;
};

enum whose { POINTER_FOREIGN, POINTER_FREED, POINTER_LIVE };

/* Looks the address up, and if it is live, changes the block's flags by `set` and `clear`. */
enum whose pointers_find(uint64_t address, struct view *view, uint8_t set, uint8_t clear);

/* Calls that work only on virtual memory must fail on ours, so they are given NOWHERE instead. */
CUdeviceptr pointers_hide(CUdeviceptr address);

CUresult pointers_range(CUdeviceptr *base, size_t *size, CUdeviceptr address);
CUresult pointers_get(void *data, CUpointer_attribute attribute, CUdeviceptr address);
CUresult pointers_get_many(unsigned count, CUpointer_attribute *attributes, void **data,
                           CUdeviceptr address);
CUresult pointers_set(const void *value, CUpointer_attribute attribute, CUdeviceptr address);
