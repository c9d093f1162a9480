// LLVM and libstdc++ call arc4random, which glibc has only since 2.36. With a copy of its own, the
// library also loads on Ubuntu 22.04 and RHEL 9.

#include <stdint.h>
#include <time.h>
#include <unistd.h>

uint32_t arc4random(void) {
  uint32_t value = 0;
  // A sandbox may forbid the call. The numbers only name temporary files, so the clock will do.
  if (getentropy(&value, sizeof value) != 0) {
    struct timespec now = {0};
    clock_gettime(CLOCK_MONOTONIC, &now);
    value = (uint32_t)(now.tv_nsec ^ getpid());
  }
  return value;
}
