#include "tools/fit/fitter/Table.h"

#include <iomanip>
#include <sstream>

namespace octile::fit {

namespace {

constexpr Constant kTable[] = {
#define OCTILE_CONSTANT(name, value, least, most, meaning)                                         \
  {#name, &MatmulConstants::name, least, most, meaning, false},
#define OCTILE_PENALTY(name, value, least, most, meaning)                                          \
  {#name, &MatmulConstants::name, least, most, meaning, true},
#include "lowering/schedule/cost/MatmulConstants.def"
#undef OCTILE_PENALTY
#undef OCTILE_CONSTANT
};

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

std::span<const Constant> table() { return kTable; }

MatmulConstants roundAsPrinted(MatmulConstants values) {
  for (const Constant &constant : table())
    values.*constant.member = roundToDigits(values.*constant.member);
  return values;
}

std::string printTable(const MatmulConstants &values) {
  std::ostringstream text;
  text << kPreamble;
  for (const Constant &constant : table())
    text << (constant.isPenalty ? "OCTILE_PENALTY(" : "OCTILE_CONSTANT(") << constant.name << ", "
         << roundToDigits(values.*constant.member) << ", " << constant.least << ", "
         << constant.most << ",\n  " << std::quoted(constant.meaning) << ")\n";
  return text.str();
}

} // namespace octile::fit
