// The whole simulated driver, as one unit for the compiler.
#include "kfd_engines.c"
#include "kfd_files.c"
#include "kfd_ioctl.c"
