// What the simulator cannot show of NVIDIA's runtime and of textures. Run under the preload in
// cache mode; prints one line for each question.
#include <cstdio>
#include <cstring>
#include <dlfcn.h>
#include <vector>

const size_t PAGE = 2 << 20, PAGES = 8, WORDS = PAGES * PAGE / sizeof(int);

__global__ void count_sevens(cudaTextureObject_t texture, int *count)
{
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < WORDS; i += gridDim.x * blockDim.x)
        if (tex1Dfetch<int>(texture, i) == 7)
            atomicAdd(count, 1);
}

static bool entry_point_is_hooked()
{
    void *function = nullptr;
    Dl_info found;
    return !cudaGetDriverEntryPointByVersion("cuMemAlloc", &function, 12000, cudaEnableDefault) &&
           dladdr(function, &found) && std::strstr(found.dli_fname, "libgpucap");
}

// Small blocks are freed first, so that the heap lays the large one over their chunks.
static int *block_on_many_chunks()
{
    void *pages[PAGES], *block;
    for (void *&page : pages)
        cudaMalloc(&page, PAGE);
    for (void *page : pages)
        cudaFree(page);
    cudaMalloc(&block, PAGES * PAGE);
    return static_cast<int *>(block);
}

static bool graph_fills(int *block)
{
    cudaGraph_t graph;
    cudaGraphNode_t node;
    cudaGraphExec_t exec;
    cudaMemsetParams fill = {block, 0, 7, sizeof(int), WORDS, 1};
    return !cudaGraphCreate(&graph, 0) &&
           !cudaGraphAddMemsetNode(&node, graph, nullptr, 0, &fill) &&
           !cudaGraphInstantiate(&exec, graph, 0) && !cudaGraphLaunch(exec, 0);
}

static bool texture_reads(int *block)
{
    int *counter, count = 0;
    cudaTextureObject_t texture;
    cudaTextureDesc sampling = {};
    cudaResourceDesc resource = {};
    resource.resType = cudaResourceTypeLinear;
    resource.res.linear = {block, cudaCreateChannelDesc<int>(), PAGES * PAGE};
    if (cudaMalloc(&counter, sizeof(int)) || cudaMemset(counter, 0, sizeof(int)) ||
        cudaCreateTextureObject(&texture, &resource, &sampling, nullptr))
        return false;
    count_sevens<<<64, 256>>>(texture, counter);
    return !cudaMemcpy(&count, counter, sizeof(int), cudaMemcpyDeviceToHost) && count == WORDS;
}

static bool rectangle_copies(int *block)
{
    std::vector<int> column(PAGES);
    return !cudaMemcpy2D(column.data(), sizeof(int), block, PAGE, sizeof(int), PAGES,
                         cudaMemcpyDeviceToHost) &&
           column == std::vector<int>(PAGES, 7);
}

static bool reset_frees(size_t limit)
{
    void *half;
    return !cudaMalloc(&half, limit / 2) && !cudaDeviceReset() && !cudaMalloc(&half, limit / 2);
}

int main()
{
    cudaDeviceProp properties;
    size_t free, total;
    cudaGetDeviceProperties(&properties, 0);
    cudaMemGetInfo(&free, &total);
    std::printf("properties %zu\ninfo %zu\n", properties.totalGlobalMem, total);
    std::printf("entry %d\n", entry_point_is_hooked());
    int *block = block_on_many_chunks();
    std::printf("graph %d\n", graph_fills(block));
    std::printf("texture %d\n", texture_reads(block));
    std::printf("rectangle %d\n", rectangle_copies(block));
    std::printf("reset %d\n", reset_frees(total));
}
