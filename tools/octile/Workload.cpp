// Lays out the tensors of one run, and finds writes that strayed from the outputs.

#include "tools/octile/Workload.h"

#include "runtime/Error.h"
#include "runtime/Layout.h"
#include "runtime/Sizes.h"

#include <algorithm>
#include <cstring>

#include <unistd.h>

namespace octile::cli {

using namespace runtime;

namespace {

/// Also the alignment of each tensor.
constexpr int64_t kGuardBytes = 4096;
/// A run needs room for the tensors before and after the kernel, and for the reference.
constexpr int kCopiesInMemory = 3;

/// A tensor as its contiguous rows, which a Workload spaces evenly.
struct Rows {
  Rows(const octile_tensor &view, int major) {
    count = isEmpty(view) ? 0 : 1;
    bytes = rowBytes(static_cast<Format>(view.format), view.rank > 0 ? view.shape[major] : 1);
    for (int axis = 0; axis < view.rank; ++axis)
      count *= axis == major ? 1 : view.shape[axis];
    pitch = count > 0 ? storageBytes(view) / count : 0;
  }

  int64_t count, bytes, pitch;
};

} // namespace

Workload::Workload(const Manifest &manifest, std::span<const int64_t> sizes)
    : tensors(manifest.tensors), size(kGuardBytes) {
  std::vector<octile_tensor> none(tensors.size(), kUndescribed);
  Sizes known(manifest, none, sizes.data());
  for (const Tensor &tensor : tensors) {
    layouts.push_back(known.describe(tensor, kTmaAlignment));
    offsets.push_back(size);
    size += roundUp(storageBytes(layouts.back()), kGuardBytes) + kGuardBytes;
  }
  allocate();
}

Workload::Workload(const Workload &other)
    : tensors(other.tensors), layouts(other.layouts), offsets(other.offsets), size(other.size) {
  allocate();
  std::memcpy(buffer.get(), other.buffer.get(), size);
}

void Workload::allocate() {
  size_t limit = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGE_SIZE) / kCopiesInMemory;
  if (size <= limit)
    buffer.reset(static_cast<std::byte *>(std::aligned_alloc(kGuardBytes, size)));
  if (!buffer)
    fail(OCTILE_INVALID_ARGUMENT, "the tensors take ", size >> 20,
         " MiB, which is more than this machine has memory to run and check; use smaller sizes");
}

void Workload::poison() { std::memset(buffer.get(), kPoison, size); }

std::vector<octile_tensor> Workload::viewsAt(void *base) const {
  std::vector<octile_tensor> views = layouts;
  for (size_t i = 0; i < views.size(); ++i)
    views[i].data =
        (tensors[i].byValue ? buffer.get() : static_cast<std::byte *>(base)) + offsets[i];
  return views;
}

int64_t Workload::payloadBytes() const {
  int64_t total = 0;
  for (size_t i = 0; i < tensors.size(); ++i) {
    Rows rows(layouts[i], tensors[i].major);
    total += rows.count * rows.bytes;
  }
  return total;
}

void Workload::requireOnlyOutputsChanged(const Workload &before) const {
  auto requireSame = [&](size_t begin, size_t end) {
    if (std::memcmp(buffer.get() + begin, before.buffer.get() + begin, end - begin) == 0)
      return;
    size_t at =
        std::mismatch(buffer.get() + begin, buffer.get() + end, before.buffer.get() + begin).first -
        buffer.get();
    // The nearest tensor is the last one that starts within half a guard of the byte.
    auto next = std::ranges::upper_bound(offsets, at + kGuardBytes / 2);
    size_t nearest = std::max<ptrdiff_t>(next - offsets.begin(), 1) - 1;
    fail(OCTILE_CHECK_FAILED, "the kernel wrote outside its outputs, at byte ",
         static_cast<int64_t>(at - offsets[nearest]), " from the start of '", tensors[nearest].name,
         "'");
  };

  size_t checked = 0;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].access == Access::Input)
      continue;
    Rows rows(layouts[i], tensors[i].major);
    for (int64_t row = 0; row < rows.count; ++row) {
      size_t start = offsets[i] + row * rows.pitch;
      requireSame(checked, start);
      checked = start + rows.bytes;
    }
  }
  requireSame(checked, size);
}

} // namespace octile::cli
