// Any other library, which only knows its version.
const char *fake_version(void) { return VERSION; }
