// Frees buffers that queued kernels still use, as real programs do, and checks every result.
// Built by nvcc with its default, static runtime. Exits with 1 if a value is wrong.
#include <cstdio>
#include <cstdlib>
#include <vector>

static void check(cudaError_t error)
{
    if (error == cudaSuccess)
        return;
    std::fprintf(stderr, "saxpy: %s\n", cudaGetErrorString(error));
    std::exit(2);
}

__global__ void saxpy(size_t count, float a, const float *x, float *y, long long delay)
{
    for (long long start = clock64(); clock64() - start < delay;)
        continue;
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
        y[i] += a * x[i];
}

static size_t wrong_values(size_t count, cudaStream_t busy, cudaStream_t other)
{
    std::vector<float> host(count);
    size_t bytes = count * sizeof(float), wrong = 0;
    float *x, *y, *next;
    for (size_t i = 0; i < count; i++)
        host[i] = i % 1000;
    check(cudaMalloc(&x, bytes));
    check(cudaMalloc(&y, bytes));
    check(cudaMemcpyAsync(x, host.data(), bytes, cudaMemcpyHostToDevice, busy));
    check(cudaMemcpyAsync(y, host.data(), bytes, cudaMemcpyHostToDevice, busy));
    saxpy<<<64, 256, 0, busy>>>(count, 2, x, y, 20000000);
    check(cudaFree(x));
    check(cudaMalloc(&next, bytes)); // if this were x too early, the kernel would read zeros
    check(cudaMemsetAsync(next, 0, bytes, other));
    check(cudaDeviceSynchronize());
    check(cudaMemcpy(host.data(), y, bytes, cudaMemcpyDeviceToHost));
    for (size_t i = 0; i < count; i++)
        wrong += host[i] != 3 * (i % 1000);
    check(cudaFree(y));
    check(cudaFree(next));
    return wrong;
}

int main()
{
    cudaStream_t busy, other;
    size_t wrong = 0, free, total;
    void *too_much;
    check(cudaStreamCreateWithFlags(&busy, cudaStreamNonBlocking));
    check(cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking));
    for (size_t count = 100; count < 100000000; count *= 7)
        wrong += wrong_values(count, busy, other);
    check(cudaMemGetInfo(&free, &total));
    bool refused = cudaMalloc(&too_much, total + 1) == cudaErrorMemoryAllocation;
    std::printf("wrong=%zu total=%zu refused=%d\n", wrong, total, refused);
    return wrong != 0;
}
