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

static int alignmentOf(const Tensor &tensor) {
  return std::max(tensor.alignment, elementBytes(tensor.format));
}

namespace {

/// What is wrong with an argument's address or strides.
struct Misfit {
  enum class Kind : uint8_t { Null, Address, Major, Range, Pitch, Overlap };
  Kind kind;
  int axis = 0;
};

} // namespace

static std::optional<Misfit> findMisfit(const Tensor &tensor, const octile_tensor &view) {
  using enum Misfit::Kind;
  if (isEmpty(view))
    return std::nullopt;
  int alignment = alignmentOf(tensor);
  if (!view.data || (addressOf(view) & (alignment - 1)) != 0)
    return Misfit{view.data ? Address : Null};
  for (int axis = 0; axis < view.rank; ++axis) {
    int64_t stride = view.strides[axis];
    if (view.shape[axis] == 1)
      continue;
    if (axis == tensor.major) {
      if (tensor.format != Format::E5M6 && stride != elementBytes(tensor.format))
        return Misfit{Major, axis};
    } else if (stride < 0 || stride >= kStrideLimit) {
      return Misfit{Range, axis};
    } else if ((stride & (alignment - 1)) != 0) {
      return Misfit{Pitch, axis};
    } else if (tensor.access != Access::Input &&
               stride < rowBytes(tensor.format, view.shape[tensor.major])) {
      return Misfit{Overlap, axis};
    }
  }
  return std::nullopt;
}

[[noreturn]] static void refuse(const Tensor &tensor, const octile_tensor &view, Misfit misfit) {
  using enum Misfit::Kind;
  int alignment = alignmentOf(tensor);
  if (misfit.kind == Null)
    fail(OCTILE_INVALID_ARGUMENT, "argument '", tensor.name, "' has a null address");
  if (misfit.kind == Address)
    fail(OCTILE_INVALID_ARGUMENT, "argument '", tensor.name, "' starts ",
         addressOf(view) % alignment, " bytes past a multiple of ", alignment,
         "; expected an address aligned to ", alignment, " bytes");
  int64_t stride = view.strides[misfit.axis];
  std::string expected = "0 to 2^40 - 1";
  if (misfit.kind == Major)
    expected = concat(elementBytes(tensor.format), ", as the kernel needs that axis contiguous");
  else if (misfit.kind == Pitch)
    expected = concat("a multiple of ", alignment, ", so pad it to ", roundUp(stride, alignment));
  else if (misfit.kind == Overlap)
    expected = concat("at least ", rowBytes(tensor.format, view.shape[tensor.major]),
                      ", or the output's rows would overlap");
  fail(OCTILE_INVALID_ARGUMENT, "argument '", tensor.name, "' has a stride of ", stride,
       " bytes along axis ", misfit.axis, "; expected ", expected);
}

bool acceptsLayout(const Tensor &tensor, const octile_tensor &view) {
  std::optional<Misfit> misfit = findMisfit(tensor, view);
  // No copy can mend that.
  if (misfit && misfit->kind == Misfit::Kind::Null)
    refuse(tensor, view, *misfit);
  return !misfit;
}

/// Checks an argument's address and strides. A stride that no element depends on is replaced, since
/// frameworks leave any value there and a tensor map refuses most.
static void checkLayout(const Tensor &tensor, octile_tensor &view) {
  if (std::optional<Misfit> misfit = findMisfit(tensor, view))
    refuse(tensor, view, *misfit);
  if (view.rank == 0)
    return;
  bool empty = isEmpty(view);
  for (int axis = 0; axis < view.rank; ++axis)
    if (empty || view.shape[axis] == 1)
      view.strides[axis] =
          roundUp(rowBytes(tensor.format, view.shape[tensor.major]), alignmentOf(tensor));
  view.strides[tensor.major] = elementBytes(tensor.format);
}

size_t chooseVariant(const Manifest &manifest, const Sizes &sizes) {
  for (size_t i = 0; i < manifest.variants.size(); ++i)
    if (const auto &when = manifest.variants[i].when; !when || sizes.evaluate(*when) != 0)
      return i;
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
    : manifest(manifest), sizeValues(manifest, arguments, givenSizes),
      chosen(chooseVariant(manifest, sizeValues)) {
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
