/* The standard requires this header for extensions. There are none. */
#include <shmem.h>
