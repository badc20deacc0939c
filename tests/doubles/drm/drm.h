// Debian leaves this header out of those of the kernel, although linux/kfd_ioctl.h needs it.
#include <libdrm/drm.h>
