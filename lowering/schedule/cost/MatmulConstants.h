// The fitted constants of the matmul cost model.

#pragma once

#include <array>
#include <cstdint>

namespace octile::lowering {

struct Target;

/// The kinds of card that are fitted apart. Each has a column of MatmulConstants.def.
enum class CardKind : uint8_t { H100, H200, Ada };
constexpr std::array kCardKinds = {CardKind::H100, CardKind::H200, CardKind::Ada};

/// The kind that is most like a card with this sustained bandwidth, in gigabytes a second.
CardKind kindOf(const Target &target, int64_t bandwidth);

struct MatmulConstants {
#define OCTILE_CONSTANT(name, ...) double name = 0;
#define OCTILE_PENALTY OCTILE_CONSTANT
#include "lowering/schedule/cost/MatmulConstants.def"
#undef OCTILE_PENALTY
#undef OCTILE_CONSTANT
};

const MatmulConstants &constantsOf(CardKind kind);

} // namespace octile::lowering
