#include "tools/fit/Shape.h"

#include "runtime/Error.h"
#include "runtime/Layout.h"

#include <algorithm>
#include <cmath>

namespace octile::fit {

using runtime::concat;
using runtime::roundUp;

namespace {

using enum Grouping;
constexpr Family kFamilies[] = {
    {"prefill", "dense", 128, 16384},
    {"masked", "masked", 2, 512, Slabs},
    {"decode", "dense", 1, 128},
    {"wgrad", "dense<b_rows = 1, sb.major = N, d = f32, d.accumulate = 1>", 256, 16384, None, true},
    {"ragged", "ragged", 4, 8192, Ranges},
    {"padded", "padded", 64, 8192, Padded},
    {"swiglu", "swiglu", 1, 16384, None, false, 2},
    {"per_tensor", "dense<a_rows = whole, a_cols = whole, b_rows = whole, b_cols = whole>", 1,
     16384},
    {"ragged_swiglu", "ragged_swiglu", 4, 4096, Ranges, false, 2},
    {"grouped_wgrad", "grouped_wgrad", 512, 8192, Ranges, true},
};

constexpr double kImbalance = 0.3;

} // namespace

std::span<const Family> families() { return kFamilies; }

const Family &findFamily(std::string_view name) {
  auto found = std::ranges::find(families(), name, &Family::name);
  if (found == families().end())
    runtime::fail(OCTILE_INVALID_ARGUMENT, "'", name, "' is not a family; expected one of ",
                  runtime::join(families(), ", ", &Family::name));
  return *found;
}

std::vector<int64_t> Shape::tokenCounts() const {
  int64_t step = family->tokenStep();
  std::vector<int64_t> counts;
  for (int64_t expert = 0; expert < experts; ++expert) {
    double place = (2.0 * expert + 1) / experts - 1;
    counts.push_back(step * std::llround(tokens * (1 + kImbalance * place) / step));
  }
  return counts;
}

NamedSizes Shape::fixedSizes() const {
  NamedSizes sizes =
      family->sumsTokens ? NamedSizes{{"M", n}, {"N", k}} : NamedSizes{{"N", n}, {"K", k}};
  if (family->grouping != None)
    sizes["E"] = experts;
  return sizes;
}

int64_t Shape::tokenExtent() const {
  if (family->grouping == Slabs)
    return roundUp(2 * tokens, kPaddedRows);
  int64_t extent = 0;
  for (int64_t count : tokenCounts())
    extent += family->grouping == Padded ? roundUp(count, kPaddedRows) : count;
  return extent;
}

NamedSizes Shape::hints() const {
  NamedSizes hints = {{tokenSize(), tokenExtent()}};
  if (family->grouping == Slabs || family->grouping == Ranges)
    hints[family->sumsTokens ? "k" : "m"] = tokens;
  return hints;
}

double Shape::multiplies() const { return 1.0 * family->matmuls * experts * tokens * n * k; }

double Shape::bytes() const {
  if (family->sumsTokens)
    return experts * (1.0 * tokens * (n + k) + 4.0 * n * k);
  return experts * (1.0 * family->matmuls * n * k + tokens * (k + 2.0 * n));
}

std::string Shape::title() const {
  return concat(family->name, " ", experts, " x (", n, " x ", k, "), ", tokens, " tokens");
}

} // namespace octile::fit
