// The JSON that `bench` prints and `tune` saves. docs/cli.md specifies both.

#pragma once

#include "tools/octile/Experiment.h"
#include "tools/octile/Timing.h"

namespace octile::cli {

struct Measurement {
  const Experiment &experiment;
  octile_device_info device;
  std::string schedule;
  Timing timing;
};

std::string printBenchReport(const Measurement &measurement, int64_t bytes);

/// Throws an Error unless `path` is a tuning file that this release can add to, or could be made.
void requireTuningFile(const std::string &path);

/// Replaces any entry for the same kernel, sizes and device, and keeps all else in the file.
void addToTuningFile(const std::string &path, const Measurement &winner);

} // namespace octile::cli
