// The matmuls that the cost model is fitted to: their families, and their sizes.

#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace octile::fit {

/// The spec in which each family's kernel is found.
constexpr std::string_view kSpec = R"(
import "library/experts.oct"
import "library/matmul.oct"
import "library/swiglu.oct"
)";

/// Where the experts' tokens lie.
enum class Grouping : uint8_t {
  None,
  /// At the start of a slab for each expert.
  Slabs,
  /// One expert's after another's.
  Ranges,
  /// The same, with each expert's filled up to a multiple of kPaddedRows.
  Padded,
};

constexpr int64_t kPaddedRows = 128;

/// A kernel of the library, with the token counts at which it is timed.
struct Family {
  std::string_view name;
  /// As `--kernel` takes it.
  std::string_view kernel;
  int64_t fewestTokens;
  int64_t mostTokens;
  Grouping grouping = Grouping::None;
  /// Whether it is a weight gradient, whose K loop runs over the tokens.
  bool sumsTokens = false;
  int64_t matmuls = 1;

  /// Token counts are multiples of this, since a weight gradient's fill whole blocks of scales.
  int64_t tokenStep() const { return sumsTokens ? 128 : 1; }
};

std::span<const Family> families();

/// Throws an Error that lists the families if there is none of this name.
const Family &findFamily(std::string_view name);

using NamedSizes = std::map<std::string, int64_t>;

/// A layer whose weights are `n` by `k` for each expert, under a load of `tokens` for each.
struct Shape {
  const Family *family = nullptr;
  int64_t experts = 1;
  int64_t n = 0;
  int64_t k = 0;
  int64_t tokens = 0;

  bool operator==(const Shape &) const = default;

  /// Each expert's tokens, in rising order. They are spread evenly within 30% of the mean.
  std::vector<int64_t> tokenCounts() const;

  /// The layer's sizes, by the spec's names. A kernel is compiled for these.
  NamedSizes fixedSizes() const;
  /// The spec's name for the size that counts tokens, which is a run-time value, and that value.
  std::string tokenSize() const { return family->sumsTokens ? "K" : "M"; }
  int64_t tokenExtent() const;
  /// What tells the compiler of this load.
  NamedSizes hints() const;

  double multiplies() const;
  /// About how many bytes a call reads and writes.
  double bytes() const;

  /// Such as "masked 32 x (4096 x 7168), 20 tokens".
  std::string title() const;
};

} // namespace octile::fit
