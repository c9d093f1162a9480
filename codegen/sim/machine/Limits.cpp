// Estimates a problem's size from its plan, before any of it has run.

#include "codegen/sim/machine/Limits.h"

#include "dsl/kernel/Formats.h"

#include <algorithm>
#include <cmath>

namespace octile::sim {

constexpr int kMultiplyAddLimitLog2 = 42;
constexpr int64_t kGibLimit = 4;

static double elementsOf(const octile_tensor &view) {
  double elements = 1;
  for (int64_t extent : runtime::shapeOf(view))
    elements *= static_cast<double>(extent);
  return elements;
}

double estimateMultiplyAdds(const runtime::Plan &plan, const runtime::Launch &launch) {
  struct Operand {
    int tensor;
    double elements;
    double rows;
  };
  std::vector<Operand> operands;
  for (const runtime::Parameter &parameter : launch.parameters) {
    const auto *map = std::get_if<runtime::TensorMapParameter>(&parameter);
    if (!map || map->axes.size() < 2)
      continue;
    const octile_tensor &view = plan.tensors()[map->tensor];
    if (dsl::isFp8(static_cast<dsl::Format>(view.format)) &&
        plan.declaration(map->tensor).access != runtime::Access::Output)
      operands.push_back(
          {map->tensor, elementsOf(view), static_cast<double>(view.shape[map->axes[1]])});
  }
  double most = 0;
  for (const Operand &lhs : operands)
    for (const Operand &rhs : operands)
      if (&lhs < &rhs && (lhs.tensor != rhs.tensor || operands.size() == 2))
        most = std::max(most, std::min(lhs.elements * rhs.rows, rhs.elements * lhs.rows));
  return most;
}

void requireWithinLimits(const runtime::Plan &plan) {
  double bytes = 0;
  for (const octile_tensor &view : plan.tensors())
    bytes += elementsOf(view) * dsl::bitWidth(static_cast<dsl::Format>(view.format)) / 8;
  double multiplyAdds = 0;
  for (const runtime::Launch &launch : plan.variant().launches)
    multiplyAdds += estimateMultiplyAdds(plan, launch);

  constexpr std::string_view kAdvice = "; use smaller sizes, or run on a GPU";
  if (double gib = std::ldexp(bytes, -30); gib > kGibLimit)
    runtime::fail(OCTILE_INVALID_ARGUMENT, "the simulator's limit is ", kGibLimit,
                  " GiB of tensors, and these take ",
                  static_cast<int64_t>(std::min(std::ceil(gib), 1e18)), " GiB", kAdvice);
  if (double times = std::ldexp(multiplyAdds, -kMultiplyAddLimitLog2); times > 1)
    runtime::fail(OCTILE_INVALID_ARGUMENT, "the simulator's limit is 2^", kMultiplyAddLimitLog2,
                  " multiply-adds, and this needs ", std::llround(std::ceil(100 * times)),
                  "% of that", kAdvice);
}

} // namespace octile::sim
