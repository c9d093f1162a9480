// The targets that a kernel can be compiled for, and the GPUs that run each.

#pragma once

#include <array>
#include <string_view>

namespace octile::runtime {

constexpr std::string_view kHopperTarget = "sm_90a";
/// Every later GPU runs this one too, once the driver has assembled its PTX.
constexpr std::string_view kAdaTarget = "sm_89";
constexpr std::array kTargetNames = {kHopperTarget, kAdaTarget};

} // namespace octile::runtime
