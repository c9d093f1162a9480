// How PyTorch's tensors and streams reach the runtime.

#pragma once

#include "python/native/Binding.h"

namespace octile::python {

/// The numbers of devices that are not GPUs.
constexpr int kCpu = -1, kElsewhere = -2;

struct Argument {
  explicit Argument(nb::handle tensor);

  /// Whether a launch on one can run on the other, given only its address.
  bool liesAs(const Argument &other) const;

  /// Its format is -1 if no kernel takes its type. An e5m6 row is counted in bytes.
  octile_tensor view = kUndescribed;
  int device = kElsewhere;
};

/// A tensor that the caller supplies.
struct Input : Argument {
  explicit Input(nb::handle tensor);

  bool operator==(const Input &other) const { return negated == other.negated && liesAs(other); }

  /// Whether PyTorch has put off changing its sign, which DLPack does not tell.
  bool negated;
};

using Inputs = std::vector<Input>;

Inputs readAll(nb::handle tensors);

/// Whether `object` is a tensor with memory of its own. A subclass may be a tracer's or a
/// collective's, and have none.
bool isPlainTensor(nb::handle object);

void *currentStream(int device);
/// A tensor of bytes. Once it is freed, its memory goes only to later work on the current stream.
nb::object allocate(size_t bytes, int device);

/// A view as Python holds it: the address, the format, the shape, and the strides in bytes.
using ViewTuple = std::tuple<uintptr_t, int32_t, std::vector<int64_t>, std::vector<int64_t>>;

octile_tensor fromTuple(const ViewTuple &tuple);
std::vector<ViewTuple> toTuples(std::span<const octile_tensor> views);

} // namespace octile::python
