// What the fake libraries know of the machine. The test writes it under /run/fake.
#define _GNU_SOURCE
#include <stdio.h>
#include <string.h>
#include <unistd.h>

// Lets a program in a container say which file it loaded.
const char *fake_version(void) { return VERSION; }

// A line of /run/fake/gpus. `mig` is -1 when MIG is off, and otherwise the number of instances.
struct gpu { int minor, arch, brand, mig; };

static int find_gpu(int index, struct gpu *gpu) {
  FILE *file = fopen("/run/fake/gpus", "r");
  int found = file != NULL;
  for (int line = 0; found && line <= index; line++)
    found = fscanf(file, "%d %d %d %d", &gpu->minor, &gpu->arch, &gpu->brand, &gpu->mig) == 4;
  if (file) fclose(file);
  return found;
}

static int count_gpus(void) {
  struct gpu gpu;
  int count = 0;
  while (find_gpu(count, &gpu)) count++;
  return count;
}

static const char *module_version(void) {
  static char version[32];
  FILE *file = fopen("/sys/module/nvidia/version", "r");
  if (file && fscanf(file, "%31s", version) != 1) version[0] = 0;
  if (file) fclose(file);
  return version;
}

// Counts the call, and hangs or crashes if the test asks for that.
static void misbehave(const char *call) {
  FILE *calls = fopen("/run/fake/calls", "a");
  if (calls) fprintf(calls, "%s %s\n", call, VERSION), fclose(calls);
  printf("real drivers print things too\n");
  if (access("/run/fake/crash", F_OK) == 0) *(volatile int *)0 = 0;
  while (access("/run/fake/hang", F_OK) == 0) sleep(1);
}
