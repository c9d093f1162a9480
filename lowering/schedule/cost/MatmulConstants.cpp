#include "lowering/schedule/cost/MatmulConstants.h"

#include "lowering/target/Target.h"

namespace octile::lowering {

static constexpr MatmulConstants columnOf(CardKind kind) {
  auto column = static_cast<size_t>(kind);
  return {
#define OCTILE_CONSTANT(name, h100, h200, ada, ...) std::array<double, 3>{h100, h200, ada}[column],
#define OCTILE_PENALTY OCTILE_CONSTANT
#include "lowering/schedule/cost/MatmulConstants.def"
#undef OCTILE_PENALTY
#undef OCTILE_CONSTANT
  };
}

CardKind kindOf(const Target &target, int64_t bandwidth) {
  // An H100 sustains 3100, and an H200 4500.
  constexpr int64_t kMidway = 3800;
  if (&target == &kAda)
    return CardKind::Ada;
  return bandwidth < kMidway ? CardKind::H100 : CardKind::H200;
}

const MatmulConstants &constantsOf(CardKind kind) {
  static constexpr std::array kColumns = {columnOf(CardKind::H100), columnOf(CardKind::H200),
                                          columnOf(CardKind::Ada)};
  return kColumns[static_cast<size_t>(kind)];
}

} // namespace octile::lowering
