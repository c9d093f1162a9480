// A file of one card's timings. docs/cost-model.md gives the format.

#pragma once

#include "lowering/target/Bandwidth.h"
#include "runtime/Targets.h"
#include "tools/fit/Shape.h"

#include <filesystem>

namespace octile::fit {

struct Card {
  std::string name;
  int64_t smCount = 0;
  /// In gigabytes a second.
  int64_t peakBandwidth = 0;
  std::string target{runtime::kHopperTarget};

  bool operator==(const Card &) const = default;

  int64_t bandwidth() const { return lowering::sustainedBandwidth(peakBandwidth); }
  /// Such as "nvidia-h200.csv".
  std::string fileName() const;
};

/// Each directive's name, with what follows it.
using Directives = std::map<std::string, std::string>;

/// The directives of a schedule as the compiler prints it, one to a line.
Directives splitDirectives(std::string_view schedule);
/// On one line, as `--schedule` takes them.
std::string joinDirectives(const Directives &directives);

struct Timing {
  Directives schedule;
  int64_t spilledBytes = 0;
  double microseconds = 0;
};

/// Schedules that took turns on one shape.
struct Race {
  Shape shape;
  std::vector<Timing> timings;
};

struct Timings {
  Card card;
  std::vector<Race> races;
};

/// Both throw an Error that names the file and the line.
Timings readTimings(const std::filesystem::path &path);
std::vector<Shape> readShapes(const std::filesystem::path &path);

/// Adds to the file in one write, or starts it. Throws an Error if it is another card's, or has
/// other directives.
void appendRace(const std::filesystem::path &path, const Card &card, const Race &race);

} // namespace octile::fit
