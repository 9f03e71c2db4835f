// Opens each library that is named, and prints which version it got. A name that begins with
// /dev/ is opened as a device instead: with no driver behind it, that is "allowed" or "denied".
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

int main(int count, char **names) {
  for (int i = 1; i < count; i++) {
    if (strncmp(names[i], "/dev/", 5) == 0) {
      int opened = open(names[i], O_RDWR) >= 0 || errno == ENXIO;
      printf("%s=%s\n", names[i], opened ? "allowed" : errno == ENOENT ? "absent" : "denied");
      continue;
    }
    void *library = dlopen(names[i], RTLD_NOW);
    const char *(*version)(void) = library ? dlsym(library, "fake_version") : NULL;
    printf("%s=%s\n", names[i], version ? version() : "missing");
  }
  return 0;
}
