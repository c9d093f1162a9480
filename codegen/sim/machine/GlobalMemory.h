// Global memory: the kernel's tensors, their bounds, and who wrote each element.

#pragma once

#include "codegen/sim/machine/Flags.h"
#include "runtime/Plan.h"

namespace octile::sim {

/// A kernel sees made-up addresses. Each names its tensor, so that a stray access never lands in a
/// neighbour, and each is no better aligned than the manifest promises.
class GlobalMemory {
public:
  /// The plan's workspace must be bound.
  explicit GlobalMemory(const runtime::Plan &plan);

  uint64_t addressOf(size_t tensor) const;

  /// Lets kernels read what nothing has written to a workspace tensor. Those bytes are all ones,
  /// which is NaN in every format of numbers, so any use of them shows in a result.
  void allowUnwritten(std::string_view name);

  /// Makes all that has been written visible to every cluster.
  void beginLaunch(const Program &program);
  void beginCluster();
  void endLaunch() const { flags.checkLowered(); }

  /// Whether this launch has a predecessor in its kernel, which has not written the tensor at an
  /// address. Such a tensor can be read before the wait for that launch.
  bool isSettled(uint64_t address) const;

  /// A load may run past its row, up to the tensor's alignment. Those bytes read as all ones.
  void load(const Warp &warp, uint64_t address, std::span<std::byte> out);
  /// For a copy that starts in a tensor. compute-sanitizer counts the bytes that it only zeroes.
  void requireBeforeEnd(const Warp &warp, uint64_t address, int64_t bytes) const;
  void store(const Warp &warp, uint64_t address, std::span<const std::byte> value);
  /// Adds each word of `value` atomically, so any clusters may meet in an element.
  void add(const Warp &warp, uint64_t address, std::span<const std::byte> value, bool isInteger);

  void raiseFlag(const Warp &warp, unsigned lane, uint64_t address);
  /// Returns false while the flag is lowered.
  bool takeFlag(Warp &warp, uint64_t address, Agents &agents);
  std::string describeFlag(const Warp &warp, uint64_t address);

private:
  struct Axis {
    int64_t extent;
    int64_t stride;
    /// The rows between neighbours along the axis.
    int64_t rows;
  };

  struct Tensor {
    Tensor(const runtime::Tensor &declaration, const octile_tensor &view);
    bool seek(int64_t offset);

    const runtime::Tensor &declaration;
    std::byte *data;
    /// The one row of zeros that the runtime puts behind an empty input.
    std::vector<std::byte> standIn;
    int64_t alignment;
    /// The axes between rows, from the widest stride.
    std::vector<Axis> axes;
    int64_t rowBytes = 0;
    /// The row of the latest access: its offset and its number.
    int64_t rowOffset = 0;
    int64_t row = 0;
    /// For each element of a writable tensor, the cluster that wrote it last.
    std::vector<uint32_t> writers;
    /// The time of that write, kept only for a workspace tensor in a launch that has flags.
    std::vector<Event> writes;
    /// The last launch that has written it, counting from 1.
    uint32_t writtenIn = 0;
    unsigned elementShift;
    bool isPartial = false;
  };

  /// The part of an access that lies within a row.
  struct Place {
    Tensor &tensor;
    int64_t offset;
    size_t bytes;
    std::span<uint32_t> writers;
  };

  Place locate(const Warp &warp, uint64_t address, size_t bytes, bool isStore);
  /// Fails unless each element has been written, and not by another cluster of this launch.
  void checkWriters(const Warp &warp, const Place &place, std::string_view verb) const;

  static constexpr uint32_t kNobody = 0;
  static constexpr uint32_t kCaller = 1;

  std::vector<Tensor> tensors;
  Flags flags;
  uint32_t launch = 0;
  uint32_t cluster = kCaller;
  uint32_t firstCluster = kCaller;
};

} // namespace octile::sim
