// The command line of octile-gather.

#pragma once

#include "tools/fit/Shape.h"

#include <filesystem>
#include <optional>

namespace octile::fit {

struct GatherOptions {
  std::filesystem::path folder = "tools/fit/timings";
  size_t budget = 60;
  size_t seed = 0;
  /// They take turns in this order.
  std::vector<const Family *> families;
  /// If there are any, these layers are timed instead, each at its own token counts.
  std::vector<std::vector<Shape>> listed;
  size_t layers = SIZE_MAX;
  size_t shapes = 8;
  size_t picks = 6;
  size_t jobs = 1;
};

/// Gives nothing once it has printed the help. Throws an Error for a mistake.
std::optional<GatherOptions> parseOptions(int argc, char **argv);

} // namespace octile::fit
