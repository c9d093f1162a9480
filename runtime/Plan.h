// A plan: the launches that one call of a kernel needs, worked out on the host with no driver. The
// GPU runtime and the simulator both launch from it.

#pragma once

#include "runtime/Error.h"
#include "runtime/Layout.h"
#include "runtime/Sizes.h"

namespace octile::runtime {

/// Arguments and workspace together.
constexpr size_t kMaxTensors = 256;
constexpr size_t kMaxParameters = 128;
constexpr size_t kMaxMapRank = 5;

/// What a CUtensorMap encodes. Dimension 0 is the contiguous one; entries past `rank` are zero.
struct TensorMap {
  uint64_t address = 0;
  Format format = Format::F32;
  int rank = 0;
  int swizzle = 0;
  /// In elements. An empty tensor's map has a zero here, so that every box lies outside it.
  std::array<uint64_t, kMaxMapRank> extents{};
  /// In bytes; the first is the size of an element.
  std::array<uint64_t, kMaxMapRank> strides{};
  std::array<uint32_t, kMaxMapRank> box{};

  bool operator==(const TensorMap &) const = default;
};

/// The value of a Parameter. Addresses and strides are the 64-bit ones.
using ParameterValue = std::variant<TensorMap, int64_t, int32_t>;

/// Allocates nothing, since one is made for every call. Each method throws an Error on bad input.
///
///     Plan plan(manifest, arguments);
///     plan.bindWorkspace(buffer, plan.workspaceBytes());
///     for (const Launch &launch : plan.variant().launches)
///       if (int64_t clusters = plan.clusters(launch, resident))
///         ... plan.evaluate(parameter) for each of launch.parameters ...
class Plan {
public:
  /// Checks the arguments, infers the sizes, picks the variant and lays out its workspace.
  Plan(const Manifest &manifest, std::span<const octile_tensor> arguments,
       const int64_t *givenSizes = nullptr);

  const Sizes &sizes() const { return sizeValues; }
  const Variant &variant() const { return manifest.variants[chosen]; }
  size_t variantIndex() const { return chosen; }

  size_t workspaceBytes() const { return workspaceSize; }
  /// Gives the workspace's tensors their addresses. Call it once, before `evaluate`.
  void bindWorkspace(void *buffer, size_t bytes);

  /// The arguments, then the workspace's tensors. Strides that do not matter are normalised.
  std::span<const octile_tensor> tensors() const { return {views.data(), count}; }
  /// The manifest's entry for tensors()[index].
  const Tensor &declaration(size_t index) const;

  /// The clusters in the grid, given how many fit on the device at once. Zero means no launch.
  /// Under a cap on the SMs there is one wave: a second would spread to the other SMs.
  int64_t clusters(const Launch &launch, int64_t resident, bool capped = false) const;

  ParameterValue evaluate(const Parameter &parameter) const;

private:
  TensorMap describeMap(const TensorMapParameter &parameter) const;

  const Manifest &manifest;
  Sizes sizeValues;
  size_t chosen;
  size_t count = 0;
  size_t workspaceSize = 0;
  std::array<octile_tensor, kMaxTensors> views;
};

/// The first variant whose condition holds. Throws an Error if there is none.
size_t chooseVariant(const Manifest &manifest, const Sizes &sizes);

/// Whether a kernel can use the address and the strides of an argument that has the right shape.
/// Throws an Error if it has no address.
bool acceptsLayout(const Tensor &tensor, const octile_tensor &view);

/// The room that a tensor takes in the workspace.
int64_t workspaceBytesOf(const octile_tensor &view);

} // namespace octile::runtime
