// Runs the `main` of libbackend.so in its own folder, whose name it does not hold whole.
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

int main(int count, char **words) {
  char path[512];
  snprintf(path, sizeof path, "%.*s/lib%s.so", (int)(strrchr(words[0], '/') - words[0]), words[0], "backend");
  void *backend = dlopen(path, RTLD_NOW);
  return backend ? ((int (*)(void))dlsym(backend, "main"))() : puts(dlerror());
}
