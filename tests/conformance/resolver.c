/* Finding entry points. */
#include <cudaTypedefs.h>
#include <dlfcn.h>

#include "conformance.h"

static void check_form(const char *name, int version, cuuint64_t flags, const char *symbol)
{
    void *function = resolve(name, version, flags);
    if (function != dlsym(dlopen("libcuda.so.1", RTLD_NOW), symbol))
        fail_msg("%s at %d is not %s", name, version, symbol);
}

COLD(a_query_gives_the_newest_form_that_is_not_newer)
{
    check_form("cuMemAlloc", 2000, 0, "cuMemAlloc");
    check_form("cuMemAlloc", 3020, 0, "cuMemAlloc_v2");
    check_form("cuMemAlloc", 12000, 0, "cuMemAlloc_v2");
    check_form("cuDevicePrimaryCtxReset", 7000, 0, "cuDevicePrimaryCtxReset");
    check_form("cuDevicePrimaryCtxReset", 11000, 0, "cuDevicePrimaryCtxReset_v2");
    check_form("cuGetProcAddress", 11030, 0, "cuGetProcAddress");
    check_form("cuGetProcAddress", 12000, 0, "cuGetProcAddress_v2");
}

COLD(the_per_thread_flag_falls_back_to_the_plain_form)
{
    cuuint64_t flag = CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
    check_form("cuMemcpyHtoD", 12000, flag, "cuMemcpyHtoD_v2_ptds");
    check_form("cuMemFreeAsync", 12000, flag, "cuMemFreeAsync_ptsz");
    check_form("cuMemFreeAsync", 12000, CU_GET_PROC_ADDRESS_LEGACY_STREAM, "cuMemFreeAsync");
    check_form("cuMemFree", 12000, flag, "cuMemFree_v2");
}

static CUdriverProcAddressQueryResult missing(const char *name, int version)
{
    CUdriverProcAddressQueryResult status;
    void *function = &status;
    OK(cuGetProcAddress(name, &function, version, 0, &status));
    assert_null(function);
    return status;
}

COLD(a_failed_query_succeeds_and_says_why)
{
    int version;
    assert_int_equal(missing("cuNoSuchThing", 12000), CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
    assert_int_equal(missing("cuMemAlloc_v2", 12000), CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
    assert_int_equal(missing("cuMemAllocAsync", 11000), CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT);
    OK(cuDriverGetVersion(&version));
    FAILS(INVALID_VALUE, cuGetProcAddress("cuInit", &(void *){0}, version + 10, 0, NULL));
}

TEST(the_newest_context_calls_take_a_context)
{
    PFN_cuCtxGetDevice_v13000 get_device = resolve("cuCtxGetDevice", 13000, 0);
    PFN_cuCtxSynchronize_v13000 synchronize = resolve("cuCtxSynchronize", 13000, 0);
    CUcontext context;
    CUdevice device = -1;
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    set_word_slowly(stream, allocate(KIB), 1);
    OK(cuCtxPopCurrent(&context));
    FAILS(INVALID_CONTEXT, synchronize(NULL));
    OK(get_device(&device, context));
    assert_int_equal(device, 0);
    OK(synchronize(context));
    OK(cuStreamQuery(stream));
}

COLD(errors_have_names_and_texts)
{
    const char *text;
    OK(cuGetErrorName(CUDA_ERROR_OUT_OF_MEMORY, &text));
    assert_string_equal(text, "CUDA_ERROR_OUT_OF_MEMORY");
    OK(cuGetErrorString(CUDA_ERROR_OUT_OF_MEMORY, &text));
    assert_string_equal(text, "out of memory");
    FAILS(INVALID_VALUE, cuGetErrorName(12345, &text));
    assert_null(text);
}
