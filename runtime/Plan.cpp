// Checks one call's tensors against the manifest, and evaluates its launches' parameters.

#include "runtime/Plan.h"

#include "runtime/Overlap.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace octile::runtime {

/// Keeps the workspace's tensors on cache lines of their own.
constexpr int64_t kWorkspaceSpacing = 256;
/// TMA's limit. A stride that reaches it is a mistake on any GPU.
constexpr int64_t kStrideLimit = int64_t{1} << 40;

static int64_t addressOf(const octile_tensor &view) {
  return static_cast<int64_t>(reinterpret_cast<uintptr_t>(view.data));
}

static void checkStride(const Tensor &tensor, const octile_tensor &view, int axis, int alignment) {
  int64_t stride = view.strides[axis];
  auto refuse = [&](const auto &...expected) {
    fail(OCTILE_INVALID_ARGUMENT, "argument '", tensor.name, "' has a stride of ", stride,
         " bytes along axis ", axis, "; expected ", expected...);
  };
  if (axis == tensor.major) {
    if (tensor.format != Format::E5M6 && stride != elementBytes(tensor.format))
      refuse(elementBytes(tensor.format), ", as the kernel needs that axis contiguous");
    return;
  }
  if (stride < 0 || stride >= kStrideLimit)
    refuse("0 to 2^40 - 1");
  if (stride % alignment != 0)
    refuse("a multiple of ", alignment, ", so pad it to ", roundUp(stride, alignment));
  int64_t row = rowBytes(tensor.format, view.shape[tensor.major]);
  if (tensor.access != Access::Input && stride < row)
    refuse("at least ", row, ", or the output's rows would overlap");
}

/// Checks an argument's address and strides. A stride that no element depends on is replaced, since
/// frameworks leave any value there and a tensor map refuses most.
static void checkLayout(const Tensor &tensor, octile_tensor &view) {
  int alignment = std::max(tensor.alignment, elementBytes(tensor.format));
  bool empty = isEmpty(view);
  if (!empty && !view.data)
    fail(OCTILE_INVALID_ARGUMENT, "argument '", tensor.name, "' has a null address");
  if (!empty && addressOf(view) % alignment != 0)
    fail(OCTILE_INVALID_ARGUMENT, "argument '", tensor.name, "' starts ",
         addressOf(view) % alignment, " bytes past a multiple of ", alignment,
         "; expected an address aligned to ", alignment, " bytes");
  if (view.rank == 0)
    return;

  int64_t pitch = roundUp(rowBytes(tensor.format, view.shape[tensor.major]), alignment);
  for (int axis = 0; axis < view.rank; ++axis) {
    if (!empty && view.shape[axis] > 1)
      checkStride(tensor, view, axis, alignment);
    else
      view.strides[axis] = pitch;
  }
  view.strides[tensor.major] = elementBytes(tensor.format);
}

[[noreturn]] static void failVariant(const Manifest &manifest, const Sizes &sizes) {
  fail(OCTILE_INVALID_ARGUMENT, "no schedule of kernel '", manifest.kernel, "' applies to ",
       printSizes(manifest, sizes.values()));
}

static void checkDivisors(const Manifest &manifest, const Sizes &sizes,
                          std::span<const octile_tensor> arguments) {
  for (const Expr &divisor : manifest.divisors)
    for (size_t i = 0; i < arguments.size(); ++i)
      if (manifest.tensors[i].access != Access::Input && !isEmpty(arguments[i]) &&
          sizes.evaluate(divisor) < 1)
        fail(OCTILE_INVALID_ARGUMENT, "kernel '", manifest.kernel, "' divides by ",
             printExpr(divisor, manifest), ", which is ", sizes.evaluate(divisor));
}

int64_t workspaceBytesOf(const octile_tensor &view) {
  return roundUp(storageBytes(view), kWorkspaceSpacing);
}

Plan::Plan(const Manifest &manifest, std::span<const octile_tensor> arguments,
           const int64_t *givenSizes)
    : manifest(manifest), sizeValues(manifest, arguments, givenSizes) {
  auto applies = [&](const Variant &v) { return !v.when || sizeValues.evaluate(*v.when) != 0; };
  chosen = std::ranges::find_if(manifest.variants, applies) - manifest.variants.begin();
  if (chosen == manifest.variants.size())
    failVariant(manifest, sizeValues);
  if (arguments.size() + variant().workspace.size() > kMaxTensors)
    fail(OCTILE_INVALID_ARGUMENT, "a kernel may have at most ", kMaxTensors, " tensors");

  for (const Tensor &tensor : manifest.tensors) {
    if (arguments[count].rank == kUnknown)
      fail(OCTILE_INVALID_ARGUMENT, "argument '", tensor.name, "' is missing: its rank is -1");
    views[count] = arguments[count];
    checkLayout(tensor, views[count++]);
  }
  checkOverlaps(manifest, tensors());
  checkDivisors(manifest, sizeValues, tensors());
  for (const Tensor &tensor : variant().workspace) {
    views[count] = sizeValues.describe(tensor, kTmaAlignment);
    workspaceSize += workspaceBytesOf(views[count++]);
  }
}

void Plan::bindWorkspace(void *buffer, size_t bytes) {
  if (workspaceSize == 0)
    return;
  if (!buffer || bytes < workspaceSize)
    fail(OCTILE_INVALID_ARGUMENT, "the workspace has ", buffer ? bytes : 0, " bytes; expected ",
         workspaceSize);
  if (reinterpret_cast<uintptr_t>(buffer) % kTmaAlignment != 0)
    fail(OCTILE_INVALID_ARGUMENT, "the workspace is not aligned to ", kTmaAlignment, " bytes");
  auto *next = static_cast<std::byte *>(buffer);
  for (size_t i = manifest.tensors.size(); i < count; ++i) {
    views[i].data = next;
    next += workspaceBytesOf(views[i]);
  }
}

const Tensor &Plan::declaration(size_t index) const {
  size_t arguments = manifest.tensors.size();
  return index < arguments ? manifest.tensors[index] : variant().workspace[index - arguments];
}

int64_t Plan::clusters(const Launch &launch, int64_t resident, bool capped) const {
  int64_t most = std::max<int64_t>(resident, 1) * (capped ? 1 : launch.waves);
  return std::clamp<int64_t>(sizeValues.evaluate(launch.work), 0, most);
}

TensorMap Plan::describeMap(const TensorMapParameter &parameter) const {
  octile_tensor view = views[parameter.tensor];
  TensorMap map;
  map.address = addressOf(view);
  // If the tensor ends before the first of the strided elements, the kernel reads none of them.
  if (const auto &part = parameter.strided; part && part->first < view.shape[part->axis]) {
    map.address += part->first * view.strides[part->axis];
    view.shape[part->axis] = (view.shape[part->axis] - part->first + part->step - 1) / part->step;
    view.strides[part->axis] *= part->step;
  }
  map.format = static_cast<Format>(view.format);
  map.rank = static_cast<int>(parameter.axes.size());
  map.swizzle = parameter.swizzle;
  for (int i = 0; i < map.rank; ++i) {
    map.extents[i] = view.shape[parameter.axes[i]];
    map.strides[i] = view.strides[parameter.axes[i]];
    map.box[i] = parameter.box[i];
  }
  if (std::optional<int> i = parameter.trim) {
    int64_t unit = *i == 0 ? kTmaAlignment / elementBytes(map.format) : 1;
    int64_t extent = std::max<int64_t>(view.shape[parameter.axes[*i]], 1);
    map.box[*i] = std::min<int64_t>(map.box[*i], roundUp(extent, unit));
  }
  return map;
}

ParameterValue Plan::evaluate(const Parameter &parameter) const {
  if (const auto *map = std::get_if<TensorMapParameter>(&parameter))
    return describeMap(*map);
  if (const auto *address = std::get_if<AddressParameter>(&parameter))
    return addressOf(views[address->tensor]);
  if (const auto *stride = std::get_if<StrideParameter>(&parameter)) {
    // Every row of an empty tensor is the first, so one row can stand in for it.
    const octile_tensor &view = views[stride->tensor];
    bool acrossRows = stride->axis != declaration(stride->tensor).major;
    return acrossRows && isEmpty(view) ? int64_t{0} : view.strides[stride->axis];
  }
  if (const auto *scalar = std::get_if<ScalarParameter>(&parameter)) {
    int32_t bits = 0;
    std::memcpy(&bits, views[scalar->tensor].data, sizeof bits);
    return bits;
  }
  const Expr &expr = std::get<ValueParameter>(parameter).value;
  int64_t value = sizeValues.evaluate(expr);
  if (!std::in_range<int32_t>(value))
    fail(OCTILE_INVALID_ARGUMENT, "the sizes are too large: ", printExpr(expr, manifest), " is ",
         value, ", which does not fit 32 bits");
  return static_cast<int32_t>(value);
}

} // namespace octile::runtime
