/* A stand-in for cuBLASLt. It knows one algorithm, which needs no workspace and does nothing. */
#include <string.h>

#include "stubs.h"

/* sizeof(cublasLtMatmulHeuristicResult_t). All zeros is a success with no workspace. */
enum { RESULT_SIZE = 96 };

#define DESCRIPTOR(name)                       \
    CREATES_EMPTY(cublasLt##name##Create)      \
    DOES_NOTHING(cublasLt##name##SetAttribute) \
    DOES_NOTHING(cublasLt##name##Destroy)

DESCRIPTOR(MatmulDesc)
DESCRIPTOR(MatmulPreference)
DESCRIPTOR(MatrixLayout)
CREATES_EMPTY(cublasLtCreate)
DOES_NOTHING(cublasLtDestroy)
DOES_NOTHING(cublasLtMatmul)
RETURNS(cublasLtGetVersion, (size_t)RUNTIME_VERSION * 10)

int cublasLtMatmulAlgoGetHeuristic(SKIP_2(operation), SKIP_4(layouts), SKIP_1(preference),
                                   int wanted, void *results, int *found)
{
    *found = wanted > 0;
    if (*found)
        memset(results, 0, RESULT_SIZE);
    return 0;
}
