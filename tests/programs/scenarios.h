// A program of several scenarios: PROGRAM SCENARIO [NUMBER].
#pragma once
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct scenario {
  const char *name;
  void (*run)(long number);
};
#define SCENARIO(function) {#function, function}

static inline int run_scenario(const struct scenario *scenarios, int count, char **arguments) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  for (; count > 1 && scenarios->name; scenarios++) {
    if (strcmp(scenarios->name, arguments[1]) != 0) continue;
    scenarios->run(count > 2 ? atol(arguments[2]) : 0);
    return 0;
  }
  fprintf(stderr, "no such scenario\n");
  return 2;
}
