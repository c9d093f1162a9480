// The tensors of one run, laid out in a single buffer whose every other byte is poison.

#pragma once

#include "octile/runtime.h"
#include "runtime/Manifest.h"

#include <cstddef>
#include <cstdlib>
#include <memory>
#include <span>

namespace octile::cli {

/// All ones: NaN in every floating-point format. A read of it shows in the result.
constexpr unsigned char kPoison = 0xff;

/// Rows are padded to TMA's pitch, and a guard lies before and after each tensor. As everything is
/// in one buffer, a copy on the host or the GPU is a copy of that buffer.
class Workload {
public:
  /// Reserves the memory but touches none of it. Throws an Error if the machine has too little.
  Workload(const runtime::Manifest &manifest, std::span<const int64_t> sizes);
  Workload(const Workload &other);
  Workload(Workload &&) = default;

  /// Poisons everything, the tensors included.
  void poison();

  std::span<std::byte> bytes() const { return {buffer.get(), size}; }
  const std::vector<runtime::Tensor> &declarations() const { return tensors; }

  /// In the order of the manifest, within this buffer or within a copy of it at `base`. A scalar
  /// that is passed by value stays in this buffer.
  std::vector<octile_tensor> views() const { return viewsAt(buffer.get()); }
  std::vector<octile_tensor> viewsAt(void *base) const;

  /// The bytes of the tensors' elements, with no padding.
  int64_t payloadBytes() const;

  /// Throws an Error if a run that began from `before` changed an input, a guard or any padding.
  void requireOnlyOutputsChanged(const Workload &before) const;

private:
  struct Free {
    void operator()(std::byte *memory) const { std::free(memory); }
  };

  void allocate();

  std::vector<runtime::Tensor> tensors;
  std::vector<octile_tensor> layouts;
  std::vector<size_t> offsets;
  size_t size = 0;
  std::unique_ptr<std::byte, Free> buffer;
};

} // namespace octile::cli
