// Keeps the driver's functions in variables of the same names, as cuew and dynlink loaders do.
#include <dlfcn.h>
#include <stddef.h>

int (*cuDriverGetVersion)(int *), (*cuInit)(unsigned), (*cuCtxSynchronize)(void);

int main(void) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW);
  cuDriverGetVersion = dlsym(driver, "cuDriverGetVersion");
  cuInit = dlsym(driver, "cuInit");
  cuCtxSynchronize = dlsym(driver, "cuCtxSynchronize");
  return cuInit(0) | cuCtxSynchronize();
}
