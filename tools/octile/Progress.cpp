// Shows on standard error how far a long step has come.

#include "tools/octile/Progress.h"

#include <cstdio>

#include <unistd.h>

namespace octile::cli {

using namespace std::chrono_literals;

constexpr const char *kEraseLine = "\r\033[K";

Progress::Progress(std::string label)
    : label(std::move(label)), onTerminal(isatty(STDERR_FILENO) != 0), nextReport(start + 2s) {}

Progress::~Progress() {
  if (drawn && onTerminal)
    std::fputs(kEraseLine, stderr);
}

void Progress::report(double done) {
  Clock::time_point now = Clock::now();
  if (now < nextReport || done <= 0)
    return;
  nextReport = now + (onTerminal ? 200ms : 5000ms);
  double left = std::chrono::duration<double>(now - start).count() * (1 - done) / done;
  std::fprintf(stderr, "%s%s: %.0f%%, about %.0f s left%s", onTerminal ? kEraseLine : "",
               label.c_str(), 100 * done, left, onTerminal ? "" : "\n");
  drawn = true;
}

} // namespace octile::cli
