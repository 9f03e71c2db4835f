// Links a driver function that CUDA 13.2 added, so it does not load with the libcuda of 13.0.
#include <stdio.h>

extern int cuInit(unsigned), NEWER_SYMBOL(void);
int (*volatile keep)(void) = NEWER_SYMBOL;

int main(void) {
  int error = cuInit(0);
  printf("%d %s\n", error, error ? "cuInit failed" : "ok");
  return error;
}
