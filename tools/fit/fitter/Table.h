// The entries of MatmulConstants.def, and the text of that file.

#pragma once

#include "lowering/schedule/cost/MatmulConstants.h"
#include "tools/fit/Timings.h"

#include <span>
#include <string>
#include <string_view>

namespace octile::fit {

using lowering::CardKind;
using lowering::MatmulConstants;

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
std::span<const Constant> table();

/// The column that serves this card.
CardKind kindOf(const Card &card);

/// The file with these values in one column, to three significant digits.
std::string printTable(CardKind kind, const MatmulConstants &values);

/// The values that the file would hold.
MatmulConstants roundAsPrinted(MatmulConstants values);

} // namespace octile::fit
