/*
 * Every entry point that we stand in front of. One row makes the exported function, and tells
 * `dlsym` and the driver's resolvers what to substitute:
 *
 *   HOOK(exported name, resolver name, version that introduced this form, per-thread stream,
 *        (parameters), (arguments), what to do)
 *
 * In the last, `next` is the call that we stand in for, and PER_THREAD_STREAM is the row's flavour.
 * A WATCH row is the same, but nothing is unsafe if the driver brings a form that we do not know.
 * No include guard: the includer defines HOOK, WATCH and NVML_HOOK.
 */

/* clang-format off */

/* cuda.h renames these to their newest forms; here each name means the export. */
#undef cuGetProcAddress
#undef cuCtxCreate
#undef cuCtxDestroy
#undef cuDevicePrimaryCtxRelease
#undef cuDevicePrimaryCtxReset
#undef cuIpcOpenMemHandle
#undef cuStreamBeginCapture
#undef cuStreamDestroy
#undef cuGraphInstantiate

/* A function and its per-thread twin, which the resolvers know from CUDA 7.0 on. */
#define TWINS(ROW, name, suffix, query, version, ...) \
    ROW(name, query, version, false, __VA_ARGS__) \
    ROW(name##suffix, query, (version) > 7000 ? (version) : 7000, true, __VA_ARGS__)
#define STREAM stream_named(stream, PER_THREAD_STREAM)

/* Allocating and freeing. */
HOOK(cuMemAlloc_v2, "cuMemAlloc", 3020, false, (CUdeviceptr *out, size_t size), (out, size),
     memory_alloc(out, size))
HOOK(cuMemFree_v2, "cuMemFree", 3020, false, (CUdeviceptr address), (address), memory_free(address))
TWINS(HOOK, cuMemFreeAsync, _ptsz, "cuMemFreeAsync", 11020,
      (CUdeviceptr address, CUstream stream), (address, stream), memory_free_async(address, STREAM))
HOOK(cuMemAllocPitch_v2, "cuMemAllocPitch", 3020, false,
     (CUdeviceptr *out, size_t *pitch, size_t width, size_t height, unsigned element),
     (out, pitch, width, height, element), native_alloc_pitch(out, pitch, width, height, element))
HOOK(cuMemAllocManaged, "cuMemAllocManaged", 6000, false,
     (CUdeviceptr *out, size_t size, unsigned flags), (out, size, flags),
     native_alloc_managed(out, size, flags))

/* Arrays. */
HOOK(cuArrayCreate_v2, "cuArrayCreate", 3020, false,
     (CUarray *out, const CUDA_ARRAY_DESCRIPTOR *shape), (out, shape), native_array(out, shape))
HOOK(cuArray3DCreate_v2, "cuArray3DCreate", 3020, false,
     (CUarray *out, const CUDA_ARRAY3D_DESCRIPTOR *shape), (out, shape),
     native_array_3d(out, shape))
HOOK(cuMipmappedArrayCreate, "cuMipmappedArrayCreate", 5000, false,
     (CUmipmappedArray *out, const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels),
     (out, shape, levels), native_mipmap(out, shape, levels))
HOOK(cuArrayDestroy, "cuArrayDestroy", 2000, false, (CUarray array), (array),
     AROUND(native_may_release(ARRAY_KEY(array), KIND_ARRAY), native_released(before, next(array))))
HOOK(cuMipmappedArrayDestroy, "cuMipmappedArrayDestroy", 5000, false, (CUmipmappedArray array),
     (array),
     AROUND(native_may_release(ARRAY_KEY(array), KIND_ARRAY), native_released(before, next(array))))

/* Pinned host memory. */
WATCH(cuMemAllocHost_v2, "cuMemAllocHost", 3020, false, (void **out, size_t size), (out, size),
      native_pinned(out, size, next(out, size)))
WATCH(cuMemHostAlloc, "cuMemHostAlloc", 2020, false, (void **out, size_t size, unsigned flags),
      (out, size, flags), native_pinned(out, size, next(out, size, flags)))
WATCH(cuMemHostRegister_v2, "cuMemHostRegister", 6050, false,
      (void *address, size_t size, unsigned flags), (address, size, flags),
      native_pinned(&address, size, next(address, size, flags)))
WATCH(cuMemFreeHost, "cuMemFreeHost", 2000, false, (void *address), (address),
      AROUND(native_may_release((uintptr_t)address, KIND_PINNED),
      native_released(before, next(address))))
WATCH(cuMemHostUnregister, "cuMemHostUnregister", 4000, false, (void *address), (address),
      AROUND(native_may_release((uintptr_t)address, KIND_PINNED),
      native_released(before, next(address))))

/* Stream-ordered pools. */
TWINS(HOOK, cuMemAllocAsync, _ptsz, "cuMemAllocAsync", 11020,
      (CUdeviceptr *out, size_t size, CUstream stream), (out, size, stream),
      memory_alloc_async(out, size, NULL, STREAM))
TWINS(HOOK, cuMemAllocFromPoolAsync, _ptsz, "cuMemAllocFromPoolAsync", 11020,
      (CUdeviceptr *out, size_t size, CUmemoryPool pool, CUstream stream),
      (out, size, pool, stream),
      memory_alloc_async(out, size, &pool, STREAM))
HOOK(cuMemPoolCreate, "cuMemPoolCreate", 11020, false,
     (CUmemoryPool *out, const CUmemPoolProps *properties), (out, properties),
     pools_created(out, properties, next(out, properties)))
HOOK(cuMemPoolDestroy, "cuMemPoolDestroy", 11020, false, (CUmemoryPool pool), (pool),
     
     ordered_reread(pools_destroy(pool)))
HOOK(cuMemPoolTrimTo, "cuMemPoolTrimTo", 11020, false, (CUmemoryPool pool, size_t keep),
     (pool, keep),
     ordered_trimmed(pool, keep, pools_trimmed(pool, next(pool, keep))))
HOOK(cuMemPoolGetAttribute, "cuMemPoolGetAttribute", 11020, false,
     (CUmemoryPool pool, CUmemPool_attribute attribute, void *value), (pool, attribute, value),
     ordered_attribute(pool, attribute, value, next(pool, attribute, value)))
HOOK(cuMemPoolSetAttribute, "cuMemPoolSetAttribute", 11020, false,
     (CUmemoryPool pool, CUmemPool_attribute attribute, void *value), (pool, attribute, value),
     ordered_attribute_set(pool, attribute, next(pool, attribute, value)))
HOOK(cuMemPoolSetAccess, "cuMemPoolSetAccess", 11020, false,
     (CUmemoryPool pool, const CUmemAccessDesc *access, size_t count), (pool, access, count),
     ordered_reread(next(pool, access, count)))
HOOK(cuDeviceSetMemPool, "cuDeviceSetMemPool", 11020, false, (CUdevice device, CUmemoryPool pool),
     (device, pool), ordered_reread(next(device, pool)))
HOOK(cuMemSetMemPool, "cuMemSetMemPool", 13000, false,
     (CUmemLocation *place, CUmemAllocationType type, CUmemoryPool pool), (place, type, pool),
     ordered_reread(next(place, type, pool)))

/* The program's waits tell us which frees are done, and are when a pool shrinks. */
TWINS(WATCH, cuStreamSynchronize, _ptsz, "cuStreamSynchronize", 2000, (CUstream stream), (stream),
      WAIT_FOR(STREAM, NULL, next(stream)))
WATCH(cuCtxSynchronize, "cuCtxSynchronize", 2000, false, (void), (),
      WAIT_FOR(NULL, &(CUcontext){NULL}, next()))
WATCH(cuCtxSynchronize_v2, "cuCtxSynchronize", 13000, false, (CUcontext context), (context),
      WAIT_FOR(NULL, &context, next(context)))
WATCH(cuEventSynchronize, "cuEventSynchronize", 2000, false, (CUevent event), (event),
      WAIT_FOR(NULL, NULL, next(event)))

/* Graph memory. */
#define INSTANTIATED(call) graphs_instantiated(out, graph, RETRY(call))
WATCH(cuGraphInstantiate, "cuGraphInstantiate", 10000, false,
      (CUgraphExec *out, CUgraph graph, CUgraphNode *node, char *log, size_t size),
      (out, graph, node, log, size), INSTANTIATED(next(out, graph, node, log, size)))
WATCH(cuGraphInstantiate_v2, "cuGraphInstantiate", 11000, false,
      (CUgraphExec *out, CUgraph graph, CUgraphNode *node, char *log, size_t size),
      (out, graph, node, log, size), INSTANTIATED(next(out, graph, node, log, size)))
WATCH(cuGraphInstantiateWithFlags, "cuGraphInstantiateWithFlags", 11040, false,
      (CUgraphExec *out, CUgraph graph, unsigned long long flags), (out, graph, flags),
      INSTANTIATED(next(out, graph, flags)))
TWINS(WATCH, cuGraphInstantiateWithParams, _ptsz, "cuGraphInstantiateWithParams", 12000,
      (CUgraphExec *out, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS *settings),
      (out, graph, settings), INSTANTIATED(next(out, graph, settings)))
WATCH(cuGraphExecDestroy, "cuGraphExecDestroy", 10000, false, (CUgraphExec exec), (exec),
      (graphs_forget(exec), next(exec)))
TWINS(WATCH, cuGraphLaunch, _ptsz, "cuGraphLaunch", 10000, (CUgraphExec exec, CUstream stream),
      (exec, stream), LAUNCH_GRAPH(exec, next(exec, stream)))
TWINS(WATCH, cuGraphUpload, _ptsz, "cuGraphUpload", 11010, (CUgraphExec exec, CUstream stream),
      (exec, stream), LAUNCH_GRAPH(exec, next(exec, stream)))
WATCH(cuDeviceGraphMemTrim, "cuDeviceGraphMemTrim", 11040, false, (CUdevice device), (device),
      graphs_trimmed(device, next(device)))

/* The program's own virtual memory. On our blocks these fail, as they do on the driver's. */
HOOK(cuMemCreate, "cuMemCreate", 10020, false,
     (CUmemGenericAllocationHandle *out, size_t size, const CUmemAllocationProp *properties,
      unsigned long long flags), (out, size, properties, flags),
     virtual_create(out, size, properties, flags))
HOOK(cuMemRelease, "cuMemRelease", 10020, false, (CUmemGenericAllocationHandle handle), (handle),
     virtual_release(handle))
HOOK(cuMemRetainAllocationHandle, "cuMemRetainAllocationHandle", 11000, false,
     (CUmemGenericAllocationHandle *out, void *address), (out, address),
     virtual_retain(out, (void *)pointers_hide((uintptr_t)address)))
HOOK(cuMemMap, "cuMemMap", 10020, false,
     (CUdeviceptr address, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
      unsigned long long flags), (address, size, offset, handle, flags),
     virtual_map(pointers_hide(address), size, offset, handle, flags))
HOOK(cuMemUnmap, "cuMemUnmap", 10020, false, (CUdeviceptr address, size_t size), (address, size),
     virtual_unmap(pointers_hide(address), size))
HOOK(cuMemSetAccess, "cuMemSetAccess", 10020, false,
     (CUdeviceptr address, size_t size, const CUmemAccessDesc *access, size_t count),
     (address, size, access, count), (address = pointers_hide(address),
     RETRY(next(address, size, access, count))))
HOOK(cuMemGetAccess, "cuMemGetAccess", 10020, false,
     (unsigned long long *out, const CUmemLocation *location, CUdeviceptr address),
     (out, location, address), (address = pointers_hide(address), next(out, location, address)))
WATCH(cuMulticastBindAddr, "cuMulticastBindAddr", 12010, false,
      (CUmemGenericAllocationHandle group, size_t offset, CUdeviceptr address, size_t size,
       unsigned long long flags), (group, offset, address, size, flags),
      (address = pointers_hide(address), next(group, offset, address, size, flags)))

/* Questions. */
HOOK(cuMemGetInfo_v2, "cuMemGetInfo", 3020, false, (size_t *free, size_t *total), (free, total),
     queries_memory(free, total))
HOOK(cuDeviceTotalMem_v2, "cuDeviceTotalMem", 3020, false, (size_t *total, CUdevice device),
     (total, device), queries_total(total, device))
HOOK(cuMemGetAddressRange_v2, "cuMemGetAddressRange", 3020, false,
     (CUdeviceptr *base, size_t *size, CUdeviceptr address), (base, size, address),
     pointers_range(base, size, address))
HOOK(cuPointerGetAttribute, "cuPointerGetAttribute", 4000, false,
     (void *data, CUpointer_attribute attribute, CUdeviceptr address), (data, attribute, address),
     pointers_get(data, attribute, address))
HOOK(cuPointerGetAttributes, "cuPointerGetAttributes", 7000, false,
     (unsigned count, CUpointer_attribute *attributes, void **data, CUdeviceptr address),
     (count, attributes, data, address), pointers_get_many(count, attributes, data, address))
HOOK(cuPointerSetAttribute, "cuPointerSetAttribute", 6000, false,
     (const void *value, CUpointer_attribute attribute, CUdeviceptr address),
     (value, attribute, address), pointers_set(value, attribute, address))

/* Sharing between processes and devices. */
HOOK(cuIpcGetMemHandle, "cuIpcGetMemHandle", 4010, false,
     (CUipcMemHandle *out, CUdeviceptr address),
     (out, address), ipc_export(out, address))
#define OPEN(name, version) \
    HOOK(name, "cuIpcOpenMemHandle", version, false, \
         (CUdeviceptr *out, CUipcMemHandle handle, unsigned flags), (out, handle, flags), \
         ipc_is_ours(&handle) ? ipc_open(out, &handle, flags) : next(out, handle, flags))
OPEN(cuIpcOpenMemHandle, 4010)
OPEN(cuIpcOpenMemHandle_v2, 11000)
HOOK(cuIpcCloseMemHandle, "cuIpcCloseMemHandle", 4010, false, (CUdeviceptr address), (address),
     ipc_close(address))
HOOK(cuCtxEnablePeerAccess, "cuCtxEnablePeerAccess", 4000, false, (CUcontext peer, unsigned flags),
     (peer, flags), peers_enable(peer, flags))
HOOK(cuCtxDisablePeerAccess, "cuCtxDisablePeerAccess", 4000, false, (CUcontext peer), (peer),
     peers_disable(peer))

/* Copies that may cross devices. */
#define LINEAR(name, async, query, version) \
    TWINS(HOOK, name, _ptds, query, version, (CUdeviceptr to, CUdeviceptr from, size_t bytes), \
          (to, from, bytes), COPY(to, from, bytes, , PER_THREAD_STREAM, next(to, from, bytes))) \
    TWINS(HOOK, async, _ptsz, query "Async", version, \
          (CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream), \
          (to, from, bytes, stream), \
          COPY(to, from, bytes, Async, PER_THREAD_STREAM, next(to, from, bytes, stream), stream))
#define BOX(name, query, type, cross) \
    TWINS(HOOK, name, _ptds, query, 3020, (const type *copy), (copy), \
          COPY_BOX(cross, copy, , PER_THREAD_STREAM, next(copy)))
#define BOX_ASYNC(name, query, type, cross) \
    TWINS(HOOK, name, _ptsz, query, 3020, (const type *copy, CUstream stream), (copy, stream), \
          COPY_BOX(cross, copy, Async, PER_THREAD_STREAM, next(copy, stream), stream))
LINEAR(cuMemcpy, cuMemcpyAsync, "cuMemcpy", 4000)
LINEAR(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, "cuMemcpyDtoD", 3020)
BOX(cuMemcpy2D_v2, "cuMemcpy2D", CUDA_MEMCPY2D, copies_cross_2d)
BOX(cuMemcpy2DUnaligned_v2, "cuMemcpy2DUnaligned", CUDA_MEMCPY2D, copies_cross_2d)
BOX(cuMemcpy3D_v2, "cuMemcpy3D", CUDA_MEMCPY3D, copies_cross_3d)
BOX_ASYNC(cuMemcpy2DAsync_v2, "cuMemcpy2DAsync", CUDA_MEMCPY2D, copies_cross_2d)
BOX_ASYNC(cuMemcpy3DAsync_v2, "cuMemcpy3DAsync", CUDA_MEMCPY3D, copies_cross_3d)

/* Graph capture. */
#define BEGIN(mode, call) AROUND(capture_may_begin(STREAM), \
    capture_began(before, STREAM, mode, call))
TWINS(HOOK, cuStreamBeginCapture, _ptsz, "cuStreamBeginCapture", 10000, (CUstream stream), (stream),
      BEGIN(CU_STREAM_CAPTURE_MODE_GLOBAL, next(stream)))
TWINS(HOOK, cuStreamBeginCapture_v2, _ptsz, "cuStreamBeginCapture", 10010,
      (CUstream stream, CUstreamCaptureMode mode), (stream, mode), BEGIN(mode, next(stream, mode)))
TWINS(HOOK, cuStreamBeginCaptureToGraph, _ptsz, "cuStreamBeginCaptureToGraph", 12030,
      (CUstream stream, CUgraph graph, const CUgraphNode *nodes, const CUgraphEdgeData *edges,
       size_t count, CUstreamCaptureMode mode), (stream, graph, nodes, edges, count, mode),
       BEGIN(mode, next(stream, graph, nodes, edges, count, mode)))
TWINS(HOOK, cuStreamEndCapture, _ptsz, "cuStreamEndCapture", 10000, (CUstream stream, CUgraph *out),
      (stream, out), capture_ended(STREAM, next(stream, out)))
TWINS(HOOK, cuStreamWaitEvent, _ptsz, "cuStreamWaitEvent", 3020,
      (CUstream stream, CUevent event, unsigned flags), (stream, event, flags),
      AROUND(capture_may_spread(STREAM),
      capture_spread(before, STREAM, next(stream, event, flags))))
#define DESTROY_STREAM(name, version) \
    HOOK(name, "cuStreamDestroy", version, false, (CUstream stream), (stream), \
         AROUND(capture_on(stream), capture_abandoned(before, next(stream))))
DESTROY_STREAM(cuStreamDestroy, 2000)
DESTROY_STREAM(cuStreamDestroy_v2, 4000)

/* The lives of contexts. */
WATCH(cuDevicePrimaryCtxRetain, "cuDevicePrimaryCtxRetain", 7000, false,
      (CUcontext *out, CUdevice device), (out, device),
      CREATE_CONTEXT(out, device, true, next(out, device)))
WATCH(cuCtxCreate_v2, "cuCtxCreate", 3020, false, (CUcontext *out, unsigned flags, CUdevice device),
      (out, flags, device), CREATE_CONTEXT(out, device, false, next(out, flags, device)))
WATCH(cuCtxCreate_v3, "cuCtxCreate", 11040, false,
      (CUcontext *out, CUexecAffinityParam *affinity, int count, unsigned flags, CUdevice device),
      (out, affinity, count, flags, device),
      CREATE_CONTEXT(out, device, false, next(out, affinity, count, flags, device)))
WATCH(cuCtxCreate_v4, "cuCtxCreate", 12050, false,
      (CUcontext *out, CUctxCreateParams *settings, unsigned flags, CUdevice device),
      (out, settings, flags, device),
      CREATE_CONTEXT(out, device, false, next(out, settings, flags, device)))
#define END(name, query, version, certain) \
    HOOK(name, query, version, false, (CUcontext context), (context), \
         AROUND(context_may_destroy(context, certain), context_ended(before, next(context))))
#define END_PRIMARY(name, query, version, certain) \
    HOOK(name, query, version, false, (CUdevice device), (device), \
         AROUND(context_may_reset(device, certain), context_ended(before, next(device))))
END(cuCtxDestroy, "cuCtxDestroy", 2000, true)
END(cuCtxDestroy_v2, "cuCtxDestroy", 4000, true)
END(cuCtxDetach, "cuCtxDetach", 2000, false)
END_PRIMARY(cuDevicePrimaryCtxRelease, "cuDevicePrimaryCtxRelease", 7000, false)
END_PRIMARY(cuDevicePrimaryCtxRelease_v2, "cuDevicePrimaryCtxRelease", 11000, false)
END_PRIMARY(cuDevicePrimaryCtxReset, "cuDevicePrimaryCtxReset", 7000, true)
END_PRIMARY(cuDevicePrimaryCtxReset_v2, "cuDevicePrimaryCtxReset", 11000, true)
HOOK(cuGreenCtxDestroy, "cuGreenCtxDestroy", 12040, false, (CUgreenCtx green), (green),
     AROUND(next(green), (context_check_primaries(), before)))

/* Calls that take memory of unknown size. */
#define MEASURED(call) overhead_changed(RETRY(call))
WATCH(cuCtxSetLimit, "cuCtxSetLimit", 3010, false, (CUlimit limit, size_t value),
      (limit, value), MEASURED(next(limit, value)))
WATCH(cuModuleLoad, "cuModuleLoad", 2000, false, (CUmodule *out, const char *path), (out, path),
      MEASURED(next(out, path)))
WATCH(cuModuleLoadData, "cuModuleLoadData", 2000, false, (CUmodule *out, const void *image),
      (out, image), MEASURED(next(out, image)))
WATCH(cuModuleLoadDataEx, "cuModuleLoadDataEx", 2010, false,
      (CUmodule *out, const void *image, unsigned count, CUjit_option *options, void **values),
      (out, image, count, options, values), MEASURED(next(out, image, count, options, values)))
WATCH(cuModuleLoadFatBinary, "cuModuleLoadFatBinary", 2000, false,
      (CUmodule *out, const void *image),
      (out, image), MEASURED(next(out, image)))
WATCH(cuModuleUnload, "cuModuleUnload", 2000, false, (CUmodule module), (module),
      MEASURED(next(module)))
/* With lazy loading, a kernel's code and stack are paid for when it is first found or launched. */
WATCH(cuModuleGetFunction, "cuModuleGetFunction", 2000, false,
      (CUfunction *out, CUmodule module, const char *name), (out, module, name),
      RETRY(next(out, module, name)))
WATCH(cuKernelGetFunction, "cuKernelGetFunction", 12000, false, (CUfunction *out, CUkernel kernel),
      (out, kernel), RETRY(next(out, kernel)))
WATCH(cuLibraryGetModule, "cuLibraryGetModule", 12000, false, (CUmodule *out, CUlibrary library),
      (out, library), RETRY(next(out, library)))
TWINS(WATCH, cuLaunchKernel, _ptsz, "cuLaunchKernel", 4000,
      (CUfunction kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
      unsigned bz,
       unsigned shared, CUstream stream, void **arguments, void **extra),
      (kernel, gx, gy, gz, bx, by, bz, shared, stream, arguments, extra),
      RETRY(next(kernel, gx, gy, gz, bx, by, bz, shared, stream, arguments, extra)))
TWINS(WATCH, cuLaunchKernelEx, _ptsz, "cuLaunchKernelEx", 11060,
      (const CUlaunchConfig *launch, CUfunction kernel, void **arguments, void **extra),
      (launch, kernel, arguments, extra), RETRY(next(launch, kernel, arguments, extra)))

/* NVML's memory calls, with what else to change in the answer. */
NVML_HOOK(nvmlDeviceGetMemoryInfo, nvmlMemory_t, )
NVML_HOOK(nvmlDeviceGetMemoryInfo_v2, nvmlMemory_v2_t, memory->reserved = 0)

/* clang-format on */
