// The entries of each target's table of constants, and the text of its file.

#pragma once

#include "lowering/schedule/cost/MatmulConstants.h"
#include "lowering/target/Target.h"

#include <span>
#include <string>
#include <string_view>

namespace octile::fit {

using lowering::MatmulConstants;
using lowering::Target;

struct Constant {
  std::string_view name;
  double MatmulConstants::*member;
  double least;
  double most;
  std::string_view meaning;
  /// Whether its term vanishes at zero.
  bool isPenalty;
};

/// As this program was built with it.
std::span<const Constant> table(const Target &target);

/// The name of its file, in lowering/schedule/cost.
std::string_view tableName(const Target &target);

/// The file with these values, to three significant digits.
std::string printTable(const Target &target, const MatmulConstants &values);

/// The values that the file would hold.
MatmulConstants roundAsPrinted(const Target &target, MatmulConstants values);

} // namespace octile::fit
