#include "tests/unit/kernels/Tensors.h"

#include "runtime/Error.h"
#include "runtime/Layout.h"
#include "runtime/Sizes.h"

#include <algorithm>
#include <cstring>

namespace octile::test {

using namespace runtime;

constexpr int64_t kGuardBytes = 1024;

Tensors::Tensors(const Manifest &manifest, const test::Sizes &sizes, Dice &dice)
    : manifest(&manifest) {
  for (const Size &size : manifest.sizes)
    sizeValues.push_back(sizes.at(size.name));
  std::vector<octile_tensor> none(manifest.tensors.size(), kUndescribed);
  runtime::Sizes known(manifest, none, sizeValues.data());

  int64_t end = 0;
  for (const Tensor &tensor : manifest.tensors) {
    octile_tensor view = known.describe(tensor);
    int64_t unit = std::max(tensor.alignment, elementBytes(tensor.format));
    int64_t span = rowBytes(tensor.format, view.rank > 0 ? view.shape[tensor.major] : 1);
    for (int axis = view.rank - 1; axis >= 0; --axis) {
      if (axis == tensor.major)
        continue;
      view.strides[axis] = roundUp(span, unit) + unit * dice.pick({0, 0, 1, 3});
      span = view.strides[axis] * view.shape[axis];
    }
    layouts.push_back(view);
    offsets.push_back(end + kGuardBytes + unit * dice.pick({0, 1}));
    end = roundUp(offsets.back() + span, kGuardBytes);
  }
  buffer.resize((end + kGuardBytes) / sizeof(Line));
  std::memset(buffer.data(), 0xFF, bytes().size());
}

std::vector<octile_tensor> Tensors::viewsAt(void *base) const {
  std::vector<octile_tensor> views = layouts;
  for (size_t index = 0; index < views.size(); ++index)
    views[index].data = static_cast<std::byte *>(base) + offsets[index];
  return views;
}

std::vector<dsl::TensorView> Tensors::elements() {
  std::vector<dsl::TensorView> all;
  for (const octile_tensor &view : views())
    all.push_back({static_cast<std::byte *>(view.data),
                   static_cast<dsl::Format>(view.format),
                   {view.shape, view.shape + view.rank},
                   {view.strides, view.strides + view.rank},
                   manifest->tensors[all.size()].major});
  return all;
}

void Tensors::forEachRow(size_t tensor, const std::function<void(int64_t, int64_t)> &visit) const {
  const Tensor &declared = manifest->tensors[tensor];
  const octile_tensor &view = layouts[tensor];
  std::function<void(int, int64_t)> descend = [&](int axis, int64_t offset) {
    if (axis == view.rank)
      return visit(offset, rowBytes(declared.format, axis > 0 ? view.shape[declared.major] : 1));
    for (int64_t at = 0; at < (axis == declared.major ? 1 : view.shape[axis]); ++at)
      descend(axis + 1, offset + at * view.strides[axis]);
  };
  descend(0, offsets[tensor]);
}

void Tensors::overwrite(bool (*picks)(dsl::Format), const std::function<float()> &value) {
  for (size_t tensor = 0; tensor < layouts.size(); ++tensor) {
    auto format = static_cast<dsl::Format>(layouts[tensor].format);
    if (manifest->tensors[tensor].access != Access::Input || !picks(format))
      continue;
    int64_t size = dsl::bitWidth(format) / 8;
    forEachRow(tensor, [&](int64_t row, int64_t length) {
      for (int64_t at = row; at < row + length; at += size) {
        uint32_t bits = dsl::encode(format, value());
        std::memcpy(&bytes()[at], &bits, size);
      }
    });
  }
}

void Tensors::requireSame(Tensors &other, bool outputs) {
  std::byte *ours = bytes().data();
  std::byte *theirs = other.bytes().data();
  auto compare = [&](int64_t begin, int64_t end) {
    if (std::memcmp(ours + begin, theirs + begin, end - begin) == 0)
      return;
    int64_t at = std::mismatch(ours + begin, ours + end, theirs + begin).first - ours;
    auto next = std::ranges::upper_bound(offsets, at + kGuardBytes / 2);
    size_t tensor = std::max<int64_t>(next - offsets.begin(), 1) - 1;
    throw std::runtime_error(concat(outputs ? "the bits differ" : "a stray write", " at byte ",
                                    at - offsets[tensor], " of '", manifest->tensors[tensor].name,
                                    "': ", static_cast<int>(ours[at]), " against ",
                                    static_cast<int>(theirs[at]), "\n"));
  };
  int64_t checked = 0;
  for (size_t tensor = 0; tensor < layouts.size() && !outputs; ++tensor)
    if (manifest->tensors[tensor].access != Access::Input)
      forEachRow(tensor, [&](int64_t row, int64_t length) {
        compare(checked, row);
        checked = row + length;
      });
  compare(checked, std::ssize(bytes()));
}

} // namespace octile::test
