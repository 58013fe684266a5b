/*
 * A stand-in for the part of cuBLAS that PyTorch links. Products do nothing, as kernels do.
 * Factorisations and solvers are refused, because their callers act on the results.
 */
#include <stdlib.h>

#include "stubs.h"

enum { ALLOC_FAILED = 3, NOT_SUPPORTED = 15 };

struct handle {
    void *stream;
    int math_mode, pointer_mode;
};

int cublasCreate_v2(struct handle **handle)
{
    *handle = calloc(1, sizeof **handle);
    return *handle ? 0 : ALLOC_FAILED;
}

int cublasDestroy_v2(struct handle *handle)
{
    free(handle);
    return 0;
}

#define SETTING(name, type, field)                         \
    int cublasSet##name(struct handle *handle, type value) \
    {                                                      \
        handle->field = value;                             \
        return 0;                                          \
    }                                                      \
    STORES(cublasGet##name, handle->field, const struct handle *handle, type *out)

SETTING(Stream_v2, void *, stream)
SETTING(MathMode, int, math_mode)
SETTING(PointerMode_v2, int, pointer_mode)
DOES_NOTHING(cublasSetWorkspace_v2)

#define REFUSED(name) RETURNS(name, NOT_SUPPORTED)
#define IN_EACH_PRECISION(define, name) \
    define(cublasS##name) define(cublasD##name) define(cublasC##name) define(cublasZ##name)

IN_EACH_PRECISION(DOES_NOTHING, gemm_v2)
IN_EACH_PRECISION(DOES_NOTHING, gemmBatched)
IN_EACH_PRECISION(DOES_NOTHING, gemmStridedBatched)
IN_EACH_PRECISION(DOES_NOTHING, gemv_v2)
DOES_NOTHING(cublasSgemmEx)
DOES_NOTHING(cublasGemmEx)
DOES_NOTHING(cublasGemmBatchedEx)
DOES_NOTHING(cublasGemmStridedBatchedEx)
DOES_NOTHING(cublasDotEx)
DOES_NOTHING(cublasSdot_v2)
DOES_NOTHING(cublasDdot_v2)
DOES_NOTHING(cublasCdotc_v2)
DOES_NOTHING(cublasCdotu_v2)
DOES_NOTHING(cublasZdotc_v2)
DOES_NOTHING(cublasZdotu_v2)

IN_EACH_PRECISION(REFUSED, gelsBatched)
IN_EACH_PRECISION(REFUSED, geqrfBatched)
IN_EACH_PRECISION(REFUSED, getrfBatched)
IN_EACH_PRECISION(REFUSED, getrsBatched)
IN_EACH_PRECISION(REFUSED, trsmBatched)
IN_EACH_PRECISION(REFUSED, trsm_v2)
