#include "tools/fit/fitter/Table.h"

#include <iomanip>
#include <sstream>

namespace octile::fit {

namespace {

#define OCTILE_CONSTANT(name, value, least, most, meaning)                                         \
  {#name, &MatmulConstants::name, least, most, meaning, false},
#define OCTILE_PENALTY(name, value, least, most, meaning)                                          \
  {#name, &MatmulConstants::name, least, most, meaning, true},
constexpr Constant kHopperTable[] = {
#include "lowering/schedule/cost/MatmulConstants.def"
};
constexpr Constant kAdaTable[] = {
#include "lowering/schedule/cost/AdaConstants.def"
};
#undef OCTILE_PENALTY
#undef OCTILE_CONSTANT

constexpr std::string_view kPreamble = "// The constants of the matmul cost model: name, value, "
                                       "least, most and meaning. A penalty is a\n"
                                       "// constant whose term vanishes at zero. octile-fit "
                                       "rewrites this file; see docs/cost-model.md.\n"
                                       "\n";

constexpr int kDigits = 3;

double roundToDigits(double value) {
  std::ostringstream text;
  text << std::setprecision(kDigits) << value;
  return std::stod(text.str());
}

} // namespace

std::span<const Constant> table(const Target &target) {
  return &target == &lowering::kHopper ? std::span<const Constant>(kHopperTable) : kAdaTable;
}

std::string_view tableName(const Target &target) {
  return &target == &lowering::kHopper ? "MatmulConstants.def" : "AdaConstants.def";
}

MatmulConstants roundAsPrinted(const Target &target, MatmulConstants values) {
  for (const Constant &constant : table(target))
    values.*constant.member = roundToDigits(values.*constant.member);
  return values;
}

std::string printTable(const Target &target, const MatmulConstants &values) {
  std::ostringstream text;
  text << kPreamble;
  for (const Constant &constant : table(target))
    text << (constant.isPenalty ? "OCTILE_PENALTY(" : "OCTILE_CONSTANT(") << constant.name << ", "
         << roundToDigits(values.*constant.member) << ", " << constant.least << ", "
         << constant.most << ",\n  " << std::quoted(constant.meaning) << ")\n";
  return text.str();
}

} // namespace octile::fit
