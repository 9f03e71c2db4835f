// A policy in C, with no library at all. It refuses containers on nodes that have a GeForce, unless
// the image marks itself as a desktop job.
//
//   clang --target=wasm32 -Os -nostdlib -Wl,--no-entry no-geforce.c -o no-geforce.wasm
//
// It searches the JSON as text, which will do for a key and a value that the host writes. To go by
// anything that an image can write, use a JSON parser.

#define IMPORT(name) __attribute__((import_module("cudagate"), import_name(#name)))
IMPORT(read) unsigned host_read(unsigned message, char *buffer, unsigned capacity);
IMPORT(write) void host_write(const char *bytes, unsigned length);
IMPORT(ask) void host_ask(const char *bytes, unsigned length);

enum { INPUT = 0, ANSWER = 2 };
#define TEXT(literal) literal, sizeof literal - 1

__asm__(".section .custom_section.cudagate,\"\",@\n"
        ".ascii \"abi=1\\nname=no-geforce\\nversion=1\\ndescription=Keeps jobs off GeForce nodes\\n\"");

static char buffer[1 << 20];

static int has(unsigned message, const char *text, unsigned length) {
  unsigned size = host_read(message, buffer, sizeof buffer);
  if (size > sizeof buffer) __builtin_trap();
  for (unsigned start = 0; start + length <= size; start++) {
    unsigned same = 0;
    while (same < length && buffer[start + same] == text[same]) same++;
    if (same == length) return 1;
  }
  return 0;
}

__attribute__((export_name("cudagate_decide"))) void decide(void) {
  if (has(INPUT, TEXT("\"brand\":\"geforce\""))) {
    host_ask(TEXT("{\"ask\":\"stat\",\"path\":\"/etc/desktop-job\"}"));
    if (!has(ANSWER, TEXT("\"stat\""))) {
      host_write(TEXT("{\"findings\":[{\"code\":\"geforce-node\",\"severity\":\"reject\","
                      "\"message\":\"this node has a GeForce, which is kept for desktop jobs\","
                      "\"fix\":\"use the batch partition\"}]}"));
      return;
    }
  }
  host_write(TEXT("{}"));
}
