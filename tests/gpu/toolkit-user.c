// Has no kernels, and starts one of the toolkit's libraries on the GPU. Prints "0 ok" or the status.
#include <stdio.h>

#define PASTE(a, b) a##b
#define START(name) PASTE(start_, name)

int cufftPlan1d(int *, int, int, int), cublasCreate_v2(void **), cusparseCreate(void **), cusolverDnCreate(void **);
int curandCreateGenerator(void **, int), curandGenerateSeeds(void *);
static void *handle;
static int plan;

#define start_cufft cufftPlan1d(&plan, 1024, 0x29, 1)
#define start_cublas cublasCreate_v2(&handle)
#define start_cusparse cusparseCreate(&handle)
#define start_cusolver cusolverDnCreate(&handle)
#define start_curand (curandCreateGenerator(&handle, 100) ?: curandGenerateSeeds(handle))

int main() {
  int status = START(LIBRARY);
  printf("%d %s\n", status, status ? "failed" : "ok");
  return status;
}
