// plugin_host local|deep LIBRARY [ARGS]: runs the `main` of a program built as a library.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

int main(int count, char **arguments) {
  int deep = strcmp(arguments[1], "deep") == 0;
  void *plugin = dlopen(arguments[2], RTLD_NOW | RTLD_LOCAL | (deep ? RTLD_DEEPBIND : 0));
  if (!plugin) return fprintf(stderr, "%s\n", dlerror()), 1;
  int (*run)(int, char **) = dlsym(plugin, "main");
  return run(count - 2, arguments + 2);
}
