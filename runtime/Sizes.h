// The values of a kernel's sizes in one call, and the manifest's arithmetic on them.

#pragma once

#include "octile/runtime.hpp"
#include "runtime/Manifest.h"

#include <array>
#include <span>

namespace octile::runtime {

constexpr size_t kMaxSizes = 32;

/// Marks a size whose value is to be inferred, and as a rank, a tensor that is to be described.
constexpr int kUnknown = -1;

class Sizes {
public:
  /// Takes each size from the manifest if it is fixed there, else from `given` (null, or a value
  /// for each size), else from the shapes of the arguments. Then checks the format and shape of
  /// every argument whose rank is not kUnknown. Throws an Error.
  Sizes(const Manifest &manifest, std::span<const octile_tensor> arguments,
        const int64_t *given = nullptr);

  /// In the order of Manifest::sizes.
  std::span<const int64_t> values() const { return {known.data(), manifest.sizes.size()}; }

  /// A division by zero gives zero, and an overflow throws.
  int64_t evaluate(const Expr &expr) const;

  /// The densest layout of a tensor that the kernel accepts, with rows padded to `pitch` at least.
  octile_tensor describe(const Tensor &tensor, int pitch = 1) const;

private:
  void infer(const Expr &expr, int64_t extent, int argument);
  void checkShape(const Tensor &tensor, const octile_tensor &argument) const;
  [[noreturn]] void failShape(const Tensor &tensor, const octile_tensor &argument, int axis) const;

  const Manifest &manifest;
  std::array<int64_t, kMaxSizes> known;
  /// The argument that told each size, for messages, or kUnknown.
  std::array<int, kMaxSizes> origin;
};

/// An expression in the spec's notation, such as "K/128".
std::string printExpr(const Expr &expr, const Manifest &manifest);

/// Such as "M=128, N=4096", given a value for each of the manifest's sizes.
std::string printSizes(const Manifest &manifest, std::span<const int64_t> values);

} // namespace octile::runtime
