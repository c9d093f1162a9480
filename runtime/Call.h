// A call of a kernel in which only the addresses and the stream change.

#pragma once

#include "runtime/Kernel.h"

namespace octile::runtime {

/// Works out its launches once, and then only moves their addresses. Whatever is unusual, and so
/// whatever may be wrong, it leaves to Kernel::launch. Safe to share between threads.
class Call {
public:
  Call(const Kernel &kernel, std::span<const octile_tensor> arguments,
       const octile_launch_options &options);

  void launch(void *const *addresses, void *workspace, size_t workspaceBytes, void *stream) const;

private:
  /// The memory that an argument lies within.
  struct Span {
    uint64_t bytes;
    uint64_t alignment;
    bool isWritten;
  };

  /// A parameter's value, with any address counted from the start of its argument or the workspace.
  struct Value {
    enum class Kind : uint8_t { Fixed, Address, Map, Scalar };
    Kind kind = Kind::Fixed;
    /// An argument's index, or their count for the workspace.
    size_t base = 0;
    int64_t number = 0;
    TensorMap map = {};
    const Tensor *tensor = nullptr;
  };

  struct Step {
    Grid grid;
    std::vector<Value> values;
  };

  Value evaluate(const Plan &plan, const Parameter &parameter) const;
  bool areAlignedAndApart(void *const *addresses) const;
  void launchAnew(void *const *addresses, void *workspace, size_t workspaceBytes,
                  void *stream) const;

  const Kernel &kernel;
  std::vector<octile_tensor> arguments;
  std::vector<int64_t> sizes;
  octile_launch_options options;
  unsigned long long contextId;
  std::vector<Span> spans;
  /// None if a tensor is empty or a launch has no work.
  std::vector<Step> steps;
};

} // namespace octile::runtime
