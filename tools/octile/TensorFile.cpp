// Moves a kernel's tensors between safetensors files, which are row-major, and its own layouts.

#include "tools/octile/TensorFile.h"

#include "dsl/kernel/TensorView.h"
#include "runtime/Error.h"
#include "runtime/Files.h"
#include "runtime/Layout.h"
#include "runtime/Sizes.h"

#include <algorithm>
#include <cstring>
#include <list>

namespace octile::cli {

using namespace runtime;

constexpr size_t kLargestFile = size_t{16} << 30;

/// By Format. Safetensors has no 12-bit type, so an e5m6 tensor is stored as its packed rows.
constexpr std::array<std::string_view, kFormatNames.size()> kDtypes = {
    "F8_E4M3", "F8_E5M2", "BF16", "F16", "F32", "I32", "F8_E8M0", "U8", "I64"};

static std::string_view dtypeOf(Format format) { return kDtypes[static_cast<size_t>(format)]; }

static octile_tensor rowMajor(const octile_tensor &view) {
  return layOut(static_cast<Format>(view.format), shapeOf(view), std::max(view.rank - 1, 0), 1);
}

static std::vector<int64_t> storedShape(const octile_tensor &view) {
  std::vector<int64_t> shape(view.shape, view.shape + view.rank);
  if (view.format == OCTILE_E5M6 && !shape.empty())
    shape.back() = rowBytes(Format::E5M6, shape.back());
  return shape;
}

static dsl::TensorView elementsOf(const octile_tensor &view, int major) {
  return {static_cast<std::byte *>(view.data),
          static_cast<dsl::Format>(view.format),
          {view.shape, view.shape + view.rank},
          {view.strides, view.strides + view.rank},
          major};
}

static dsl::TensorView storedElementsOf(const octile_tensor &view, std::string_view bytes) {
  octile_tensor stored = rowMajor(view);
  stored.data = const_cast<char *>(&bytes.front());
  return elementsOf(stored, view.rank - 1);
}

static void copy(const dsl::TensorView &from, const dsl::TensorView &to, size_t axis = 0,
                 int64_t source = 0, int64_t target = 0) {
  if (axis == from.shape.size()) {
    to.write(target, from.read(source));
    return;
  }
  for (int64_t i = 0; i < from.shape[axis]; ++i)
    copy(from, to, axis + 1, source + i * from.bitStride(axis), target + i * to.bitStride(axis));
}

InputFile::InputFile(const std::string &path) : InputFile(path, readFile(path, kLargestFile)) {}

InputFile::InputFile(std::string name, std::string bytes)
    : path(std::move(name)), contents(std::move(bytes)) {
  stored = naming(path, [&] { return parseSafetensors(contents); });
}

/// Null for an output that the file leaves out.
const StoredTensor *InputFile::find(const Tensor &tensor) const {
  auto found = stored.find(tensor.name);
  if (found == stored.end()) {
    if (tensor.access != Access::Input)
      return nullptr;
    constexpr size_t kLongestList = 200;
    std::string names;
    for (const auto &[name, other] : stored)
      if (names.size() < kLongestList)
        names += concat(names.empty() ? "" : ", ", name);
    fail(OCTILE_BAD_FILE, "there is no tensor '", tensor.name, "'; the file has ",
         names.empty() ? "none" : names, names.size() < kLongestList ? "" : ", ...");
  }
  // Libraries that predate F8_E8M0 store its codes as bytes.
  const std::string &dtype = found->second.dtype;
  if (dtype != dtypeOf(tensor.format) && (tensor.format != Format::E8M0 || dtype != "U8"))
    fail(OCTILE_WRONG_FORMAT, "tensor '", tensor.name, "' is ", dtype, "; expected ",
         dtypeOf(tensor.format));
  if (found->second.shape.size() != tensor.shape.size())
    fail(OCTILE_INVALID_ARGUMENT, "tensor '", tensor.name, "' has shape ",
         printShape(found->second.shape), "; expected rank ", tensor.shape.size());
  return &found->second;
}

std::vector<int64_t> InputFile::sizes(const Manifest &signature) const {
  return naming(path, [&] {
    std::vector<octile_tensor> shapes(signature.tensors.size(), kUndescribed);
    for (size_t i = 0; i < shapes.size(); ++i) {
      const Tensor &tensor = signature.tensors[i];
      const StoredTensor *found = find(tensor);
      if (!found || tensor.format == Format::E5M6) // Padding hides a packed row's length.
        continue;
      shapes[i].format = static_cast<int32_t>(tensor.format);
      shapes[i].rank = static_cast<int32_t>(found->shape.size());
      std::ranges::copy(found->shape, shapes[i].shape);
    }
    Sizes known(signature, shapes);
    return std::vector(known.values().begin(), known.values().end());
  });
}

void InputFile::load(const Workload &workload) const {
  naming(path, [&] {
    std::vector<octile_tensor> views = workload.views();
    for (size_t i = 0; i < views.size(); ++i) {
      const Tensor &tensor = workload.declarations()[i];
      const octile_tensor &view = views[i];
      const StoredTensor *found = find(tensor);
      int64_t bytes = storageBytes(rowMajor(view));
      if (found && found->shape != storedShape(view))
        fail(OCTILE_INVALID_ARGUMENT, "tensor '", tensor.name, "' has shape ",
             printShape(found->shape), "; expected ", printShape(storedShape(view)));
      if (found && std::ssize(found->bytes) != bytes)
        fail(OCTILE_BAD_FILE, "tensor '", tensor.name, "' has ", found->bytes.size(),
             " bytes; its shape needs ", bytes);
      if (found && bytes > 0)
        copy(storedElementsOf(view, found->bytes), elementsOf(view, tensor.major));
      else if (tensor.access == Access::Accumulate)
        std::memset(view.data, 0, storageBytes(view));
    }
  });
}

void saveOutputs(const Workload &workload, const std::string &path) {
  std::vector<octile_tensor> views = workload.views();
  std::list<std::string> buffers;
  StoredTensors outputs;
  for (size_t i = 0; i < views.size(); ++i) {
    const Tensor &tensor = workload.declarations()[i];
    if (tensor.access == Access::Input)
      continue;
    std::string &bytes = buffers.emplace_back(storageBytes(rowMajor(views[i])), '\0');
    if (!bytes.empty())
      copy(elementsOf(views[i], tensor.major), storedElementsOf(views[i], bytes));
    outputs[tensor.name] = {std::string(dtypeOf(tensor.format)), storedShape(views[i]), bytes};
  }
  writeFile(path, printSafetensors(outputs));
}

} // namespace octile::cli
