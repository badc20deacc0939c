// With -DLIBRARY, a library whose functions have the names that ROCr looks for in a tool.
#include <dlfcn.h>

#include "require.h"

#ifdef LIBRARY
int OnLoad(int value) { return value + 1; }
int OnUnload(int value) { return value + 2; }
int both(void) { return OnLoad(10) + OnUnload(20); }
#else
int main(int, char **arguments) {
  REQUIRE(!dlsym(RTLD_DEFAULT, "hipMalloc") && !dlsym(RTLD_DEFAULT, "roctxMarkA"));
  REQUIRE(((int (*)(void))dlsym(dlopen(arguments[1], RTLD_NOW), "both"))() == 33);
}
#endif
