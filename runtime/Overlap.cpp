// Views of one buffer may interleave without meeting, as two slices of its columns do. So two
// views whose spans overlap are searched for a pair of rows that do.

#include "runtime/Overlap.h"

#include "runtime/Error.h"

#include <algorithm>
#include <array>

namespace octile::runtime {
namespace {

/// Wide enough for a stride times an extent, and for sums of those.
__extension__ using Bytes = __int128;

/// A view as rows of contiguous bytes.
struct Rows {
  Rows(const octile_tensor &view, const Tensor &tensor)
      : view(view), major(tensor.major), start(reinterpret_cast<uintptr_t>(view.data)),
        length(rowBytes(tensor.format, view.rank != 0 ? view.shape[tensor.major] : 1)),
        end(start + length) {
    for (int axis = 0; axis < view.rank; ++axis)
      if (axis != tensor.major)
        end += Bytes{view.strides[axis]} * (view.shape[axis] - 1);
  }

  const octile_tensor &view;
  int major;
  Bytes start, length, end;
};

/// A distance of `stride` times any count from `least` to `most`.
struct Step {
  Bytes stride, least, most;
};

/// The steps of up to two views, with the widest first. A launch must not allocate.
class Steps {
public:
  /// Lets each of the view's axes move forwards, or back if `sign` is negative.
  void add(const octile_tensor &view, int major, int sign) {
    for (int axis = 0; axis < view.rank; ++axis) {
      Bytes stride = view.strides[axis];
      if (axis == major || stride == 0 || view.shape[axis] == 1)
        continue;
      auto step = std::ranges::find(all(), stride, &Step::stride);
      Step &merged = step != all().end() ? *step : steps[count++] = {stride, 0, 0};
      (sign > 0 ? merged.most : merged.least) += Bytes{sign} * (view.shape[axis] - 1);
    }
    std::ranges::sort(all(), std::greater(), &Step::stride);
  }

  std::span<Step> all() { return {steps.data(), count}; }

private:
  std::array<Step, size_t{2} * OCTILE_MAX_RANK> steps;
  size_t count = 0;
};

class Search {
public:
  /// Whether some sum of `steps`, which have the widest first, lies from `low` to `high`. If the
  /// search takes too long it says yes, to be safe. Strides that come from slicing never take that
  /// long.
  bool reaches(std::span<const Step> steps, Bytes low, Bytes high) {
    if (steps.empty() || --patience < 0)
      return patience < 0 || (low <= 0 && 0 <= high);
    Bytes lowest = low;
    Bytes highest = high;
    for (const Step &step : steps.subspan(1)) {
      lowest -= step.stride * step.most;
      highest -= step.stride * step.least;
    }
    auto [stride, least, most] = steps.front();
    for (Bytes count = std::max(least, lowest / stride); count <= std::min(most, highest / stride);
         ++count)
      if (--patience < 0 || reaches(steps.subspan(1), low - count * stride, high - count * stride))
        return true;
    return false;
  }

private:
  int patience = 1 << 20;
};

bool meet(const Rows &first, const Rows &second) {
  if (first.end <= second.start || second.end <= first.start || isEmpty(first.view) ||
      isEmpty(second.view))
    return false;

  Steps steps;
  steps.add(first.view, first.major, 1);
  steps.add(second.view, second.major, -1);
  Bytes distance = second.start - first.start;
  return Search().reaches(steps.all(), distance - first.length + 1, distance + second.length - 1);
}

/// Whether two rows of one view share a byte.
bool meetsItself(const octile_tensor &view, const Tensor &tensor) {
  if (view.rank < 3 || isEmpty(view))
    return false;
  Steps steps;
  steps.add(view, tensor.major, 1);
  // Axes of one stride have been merged, and a step along one undoes a step along the other.
  auto longAxes = std::ranges::count_if(shapeOf(view), [](int64_t extent) { return extent > 1; });
  if (std::ssize(steps.all()) < longAxes - (view.shape[tensor.major] > 1 ? 1 : 0))
    return true;
  steps.add(view, tensor.major, -1);
  Bytes length = Rows(view, tensor).length;
  // The two rows first differ on some axis, where the second may be taken to come later.
  for (std::span<Step> rest = steps.all(); !rest.empty(); rest = rest.subspan(1)) {
    rest.front().least = 1;
    if (Search().reaches(rest, 1 - length, length - 1))
      return true;
  }
  return false;
}

bool isSameView(const octile_tensor &lhs, const octile_tensor &rhs) {
  if (lhs.data != rhs.data || !std::ranges::equal(shapeOf(lhs), shapeOf(rhs)))
    return false;
  for (int axis = 0; axis < lhs.rank; ++axis)
    if (lhs.shape[axis] > 1 && lhs.strides[axis] != rhs.strides[axis])
      return false;
  return true;
}

} // namespace

uint64_t reachOf(const octile_tensor &view, const Tensor &tensor) {
  Rows rows(view, tensor);
  return static_cast<uint64_t>(std::min<Bytes>(rows.end - rows.start, UINT64_MAX));
}

void checkOverlaps(const Manifest &manifest, std::span<const octile_tensor> arguments) {
  const std::vector<Tensor> &tensors = manifest.tensors;
  for (size_t out = 0; out < tensors.size(); ++out) {
    const Tensor &output = tensors[out];
    if (output.access == Access::Input)
      continue;
    if (meetsItself(arguments[out], output))
      fail(OCTILE_INVALID_ARGUMENT, "the rows of output '", output.name, "' overlap one another");
    Rows written(arguments[out], output);
    for (size_t in = 0; in < out; ++in) {
      const Tensor &other = tensors[in];
      if (other.byValue || !meet(written, Rows(arguments[in], other)))
        continue;
      bool isAllowed = other.access == Access::Input &&
                       (!output.inPlace || std::ranges::count(*output.inPlace, other.name) != 0);
      if (isAllowed && isSameView(arguments[out], arguments[in]))
        continue;
      fail(OCTILE_INVALID_ARGUMENT, "output '", output.name, "' overlaps '", other.name, "'; ",
           isAllowed ? "expected the very same elements, or " : "expected ", "memory of its own",
           isAllowed || other.access != Access::Input
               ? ""
               : ", as the kernel may write an element before it has read it");
    }
  }
}

} // namespace octile::runtime
