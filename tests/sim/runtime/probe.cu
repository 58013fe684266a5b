/* What only nvcc generates: registration, <<< >>> launches, and device and managed variables. */
#include <cstdio>

__device__ int on_device[2];
__managed__ int managed;

__global__ void store(int value)
{
    on_device[0] = managed = value;
}

int main()
{
    int sent = 42, received = 0;

    managed = 7;
    printf("managed %d\n", managed);
    store<<<1, 32>>>(1);
    printf("launch %s\n", cudaGetErrorName(cudaGetLastError()));
    store<<<0, 32>>>(1);
    printf("empty launch %s\n", cudaGetErrorName(cudaGetLastError()));
    cudaMemcpyToSymbol(on_device, &sent, sizeof sent, sizeof(int));
    cudaMemcpyFromSymbol(&received, on_device, sizeof received, sizeof(int));
    printf("variable %d\n", received);
    return cudaDeviceSynchronize();
}
