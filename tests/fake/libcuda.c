// A libcuda for machines with no GPU. Build it with -DVERSION='"580.95.05"' -DCUDA=13000, and
// with -DRELEASE='"13.0"' -DBRANCHES='"535,570"' for a forward-compatibility note.
#include "machine.h"
#include <stdlib.h>

#ifdef BRANCHES
#define JSON                                                                           \
  "{\"format\":1,\"CUDA version\":\"" RELEASE "\",\"driver\":[" BRANCHES               \
  "],\"device\":[1,2,7,8,9,10,11,12,13,14]}"
__attribute__((section(".note.cuda.fwd_compatibility"), aligned(4), used)) static const struct {
  unsigned name_size, json_size, type;
  char name[20], json[sizeof JSON];
} note = {19, sizeof JSON, 0, "NVIDIA Corporation", JSON};
#endif

int cuDriverGetVersion(int *version) { return *version = CUDA, 0; }

int cuInit(unsigned flags) {
  struct gpu gpu;
  if (strcmp(VERSION, "stub") == 0) return 34;
  misbehave("cuInit");
  // The real one looks for an MPS daemon in this folder, or in /tmp/nvidia-mps.
  const char *pipes = getenv("CUDA_MPS_PIPE_DIRECTORY");
  if (!pipes || strncmp(pipes, "/tmp/", 5) == 0) symlink("joined", "/run/fake/mps-client");
  if (!find_gpu(0, &gpu)) return 100;
  // As the real one: its own kernel module, or an older one that its note lists.
  int order = strverscmp(VERSION, module_version());
#ifdef BRANCHES
  char branch[4] = {0};
  memcpy(branch, module_version(), 3);
  if (order > 0 && strstr(BRANCHES, branch)) return gpu.brand == 5 ? 804 : 0;
#endif
  return order == 0 ? 0 : 803;
}

int cuDeviceGetCount(int *count) { return *count = count_gpus(), 0; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, 0; }
int cuDeviceGetName(char *name, int size, int device) { return snprintf(name, size, "Fake GPU"), 0; }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
  struct gpu gpu;
  if (!find_gpu(device, &gpu)) return 101;
  switch (attribute) {
    case 8: return *value = 49152, 0;
    case 33: return *value = device + 1, 0;
    case 75: return *value = gpu.arch / 10, 0;
    case 76: return *value = gpu.arch % 10, 0;
    case 97: return *value = 232448, 0;
    case 122: return *value = 1, 0;
    default: return *value = 0, 0;
  }
}

#if CUDA >= 12030
int cuStreamBeginCaptureToGraph(void) { return 0; }
#endif
