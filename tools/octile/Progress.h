// Shows on standard error how far a long step has come.

#pragma once

#include <chrono>
#include <string>

namespace octile::cli {

/// Silent for a step that ends quickly. A terminal gets one line that is redrawn and then erased,
/// and a log gets a line now and then.
class Progress {
public:
  explicit Progress(std::string label);
  ~Progress();
  Progress(const Progress &) = delete;
  Progress &operator=(const Progress &) = delete;

  /// `done` runs from 0 to 1.
  void report(double done);

private:
  using Clock = std::chrono::steady_clock;

  std::string label;
  bool onTerminal;
  bool drawn = false;
  Clock::time_point start = Clock::now();
  Clock::time_point nextReport;
};

} // namespace octile::cli
