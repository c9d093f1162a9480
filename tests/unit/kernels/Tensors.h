// A kernel's arguments in one buffer, laid out as awkwardly as its manifest allows.

#pragma once

#include "dsl/kernel/TensorView.h"
#include "octile/runtime.h"
#include "runtime/Manifest.h"
#include "tests/unit/kernels/Dice.h"

#include <array>
#include <functional>
#include <map>

namespace octile::test {

using Sizes = std::map<std::string, int64_t>;

/// Pitches and addresses are drawn. Every byte starts as all ones, which is NaN in each format.
class Tensors {
public:
  /// The manifest must outlive this. `sizes` may name more sizes than the kernel has.
  Tensors(const runtime::Manifest &manifest, const Sizes &sizes, Dice &dice);

  const std::vector<int64_t> &sizes() const { return sizeValues; }
  std::span<std::byte> bytes() { return std::as_writable_bytes(std::span(buffer)); }

  /// In this buffer, or in a copy of it at `base`.
  std::vector<octile_tensor> views() { return viewsAt(buffer.data()); }
  std::vector<octile_tensor> viewsAt(void *base) const;
  std::vector<dsl::TensorView> elements();

  /// Sets each element of each input that `format` picks.
  void overwrite(bool (*picks)(dsl::Format), const std::function<float()> &value);

  /// Throws if any byte differs from `other`'s. Without `outputs`, their elements may.
  void requireSame(Tensors &other, bool outputs);

private:
  struct alignas(256) Line {
    std::array<std::byte, 256> bytes;
  };

  /// Calls `visit(offset, bytes)` for each row of a tensor.
  void forEachRow(size_t tensor, const std::function<void(int64_t, int64_t)> &visit) const;

  const runtime::Manifest *manifest;
  std::vector<int64_t> sizeValues;
  std::vector<octile_tensor> layouts;
  std::vector<int64_t> offsets;
  std::vector<Line> buffer;
};

} // namespace octile::test
