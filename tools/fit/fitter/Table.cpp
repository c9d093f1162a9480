#include "tools/fit/fitter/Table.h"

#include "lowering/target/Target.h"

#include <iomanip>
#include <sstream>

namespace octile::fit {

namespace {

constexpr Constant kTable[] = {
#define OCTILE_CONSTANT(name, h100, h200, ada, least, most, meaning)                               \
  {#name, &MatmulConstants::name, least, most, meaning, false},
#define OCTILE_PENALTY(name, h100, h200, ada, least, most, meaning)                                \
  {#name, &MatmulConstants::name, least, most, meaning, true},
#include "lowering/schedule/cost/MatmulConstants.def"
#undef OCTILE_PENALTY
#undef OCTILE_CONSTANT
};

constexpr std::string_view kPreamble =
    "// The constants of the matmul cost model. Each has a name; its values for an H100, an H200 "
    "and\n"
    "// an Ada card; its least and its most; and its meaning. A penalty is a constant whose term\n"
    "// vanishes at zero. octile-fit rewrites this file; see docs/cost-model.md.\n"
    "\n";

constexpr int kDigits = 3;

double roundToDigits(double value) {
  std::ostringstream text;
  text << std::setprecision(kDigits) << value;
  return std::stod(text.str());
}

} // namespace

std::span<const Constant> table() { return kTable; }

CardKind kindOf(const Card &card) {
  return lowering::kindOf(*lowering::Target::named(card.target), card.bandwidth());
}

MatmulConstants roundAsPrinted(MatmulConstants values) {
  for (const Constant &constant : table())
    values.*constant.member = roundToDigits(values.*constant.member);
  return values;
}

std::string printTable(CardKind kind, const MatmulConstants &values) {
  std::ostringstream text;
  text << kPreamble;
  for (const Constant &constant : table()) {
    text << (constant.isPenalty ? "OCTILE_PENALTY(" : "OCTILE_CONSTANT(") << constant.name << ", ";
    for (CardKind column : lowering::kCardKinds)
      text << roundToDigits((column == kind ? values : constantsOf(column)).*constant.member)
           << ", ";
    text << constant.least << ", " << constant.most << ",\n  " << std::quoted(constant.meaning)
         << ")\n";
  }
  return text.str();
}

} // namespace octile::fit
