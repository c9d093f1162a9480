// Checks a manifest once, so that a plan can trust it on every call.

#include "runtime/ManifestJson.h"
#include "runtime/Plan.h"
#include "runtime/Targets.h"
#include "runtime/Text.h"

#include <algorithm>
#include <bit>

namespace octile::runtime {

constexpr int kMaxThreads = 1024;
constexpr int kMaxCluster = 16;
constexpr int kMaxOccupancy = 32;
constexpr int kMaxSharedBytes = 227 * 1024;
constexpr int kMaxBox = 256;
constexpr int kMaxStep = 1 << 16;
constexpr int kMaxAlignment = 1024;

template <typename... Parts>
static void require(bool holds, const Parts &...otherwise) {
  if (!holds)
    fail(OCTILE_BAD_FILE, otherwise...);
}

static void requireRange(const std::string &what, int64_t value, int64_t lowest, int64_t highest) {
  require(lowest <= value && value <= highest, what, " is ", value, "; expected ", lowest, " to ",
          highest);
}

static void verifyTensor(const Tensor &tensor) {
  std::string of = " of '" + tensor.name + "'";
  int64_t rank = std::ssize(tensor.shape);
  requireRange("the rank" + of, rank, 0, OCTILE_MAX_RANK);
  requireRange("the major axis" + of, tensor.major, 0, std::max<int64_t>(rank - 1, 0));
  requireRange("the alignment" + of, tensor.alignment, 1, kMaxAlignment);
  require(std::has_single_bit(static_cast<unsigned>(tensor.alignment)), "the alignment", of,
          " is not a power of two");
  require(!tensor.byValue ||
              (rank == 0 && tensor.access == Access::Input && elementBytes(tensor.format) == 4),
          "'", tensor.name, "' is passed by value, but is not a 32-bit input scalar");
}

static void verifyMap(const TensorMapParameter &map, const Tensor &tensor) {
  std::string of = " of the tensor map over '" + tensor.name + "'";
  requireRange("the rank" + of, std::ssize(map.axes), 1, kMaxMapRank);
  require(map.box.size() == map.axes.size(), "the box", of, " does not match its axes");
  for (size_t i = 0; i < map.axes.size(); ++i) {
    requireRange("an axis" + of, map.axes[i], 0, std::ssize(tensor.shape) - 1);
    requireRange("a side of the box" + of, map.box[i], 1, kMaxBox);
    require((map.axes[i] == tensor.major) == (i == 0), "the first axis", of,
            ", and no other, must be the contiguous one");
  }
  if (map.trim)
    requireRange("the trimmed dimension" + of, *map.trim, 0, std::ssize(map.axes) - 1);
  if (map.strided) {
    requireRange("the strided axis" + of, map.strided->axis, 0, std::ssize(tensor.shape) - 1);
    require(map.strided->axis != tensor.major && !map.trim, "the strided axis", of,
            " cannot be contiguous or trimmed");
    requireRange("the step" + of, map.strided->step, 1, kMaxStep);
    requireRange("the first element" + of, map.strided->first, 0, map.strided->step - 1);
  }
  require(tensor.alignment >= kTmaAlignment, "the tensor", of, " needs an alignment of ",
          kTmaAlignment);
  require(map.swizzle == 0 || map.swizzle == 32 || map.swizzle == 64 || map.swizzle == 128,
          "the swizzle", of, " is ", map.swizzle, "; expected 0, 32, 64 or 128");
  int row = map.box[0] * elementBytes(tensor.format);
  require(row > 0 && row % kTmaAlignment == 0 && (map.swizzle == 0 || row <= map.swizzle),
          "a row of the box", of, " has ", row, " bytes; expected a multiple of ", kTmaAlignment,
          " that fits the swizzle");
}

static void verifyLaunch(const Launch &launch, std::span<const Tensor *const> tensors) {
  std::string of = " of function '" + launch.function + "'";
  requireRange("the thread count" + of, launch.threads, 1, kMaxThreads);
  requireRange("the cluster" + of, launch.cluster, 1, kMaxCluster);
  requireRange("the shared memory" + of, launch.sharedBytes, 0, kMaxSharedBytes);
  requireRange("the occupancy" + of, launch.occupancy, 1, kMaxOccupancy);
  require(launch.waves >= 1, "the waves", of, " are ", launch.waves, "; expected at least 1");
  requireRange("the parameter count" + of, std::ssize(launch.parameters), 0, kMaxParameters);

  auto tensorAt = [&](int index, bool byValue = false) -> const Tensor & {
    requireRange("the tensor of a parameter" + of, index, 0, std::ssize(tensors) - 1);
    require(tensors[index]->byValue == byValue, "a parameter", of, " takes '", tensors[index]->name,
            "' ", byValue ? "by value" : "from device memory");
    return *tensors[index];
  };
  for (const Parameter &parameter : launch.parameters) {
    if (const auto *map = std::get_if<TensorMapParameter>(&parameter))
      verifyMap(*map, tensorAt(map->tensor));
    else if (const auto *address = std::get_if<AddressParameter>(&parameter))
      tensorAt(address->tensor);
    else if (const auto *scalar = std::get_if<ScalarParameter>(&parameter))
      tensorAt(scalar->tensor, /*byValue=*/true);
    else if (const auto *stride = std::get_if<StrideParameter>(&parameter))
      requireRange("the axis of a stride" + of, stride->axis, 0,
                   std::ssize(tensorAt(stride->tensor).shape) - 1);
  }
}

void verifyManifest(const Manifest &manifest) {
  require(std::ranges::count(kTargetNames, manifest.target) != 0, "the kernel is for ",
          manifest.target, ", and this release of Octile runs only ", join(kTargetNames, " and "));
  requireRange("the number of sizes", std::ssize(manifest.sizes), 0, kMaxSizes);
  requireRange("the number of tensors", std::ssize(manifest.tensors), 0, kMaxTensors);
  std::ranges::for_each(manifest.tensors, verifyTensor);
  for (const Variant &variant : manifest.variants) {
    std::vector<const Tensor *> tensors;
    for (const auto *list : {&manifest.tensors, &variant.workspace})
      for (const Tensor &tensor : *list)
        tensors.push_back(&tensor);
    requireRange("the number of tensors", std::ssize(tensors), 0, kMaxTensors);
    std::ranges::for_each(variant.workspace, verifyTensor);
    for (const Launch &launch : variant.launches)
      verifyLaunch(launch, tensors);
  }
}

} // namespace octile::runtime
