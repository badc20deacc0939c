// Ends the program where a condition fails, or a call returns a status other than 0.
#pragma once
#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))
#define CHECK(call) REQUIRE((call) == 0)
