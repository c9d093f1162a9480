#include "python/native/Tensors.h"

#include "python/native/DLPack.h"
#include "runtime/Error.h"
#include "runtime/Layout.h"

#include <algorithm>

namespace octile::python {
namespace {

/// What the package hands over once it has imported PyTorch.
struct Torch {
  std::vector<nb::object> plainTypes;
  /// Null before PyTorch 2.10.
  const dlpack::Exchange *exchange;
  /// These two are for what DLPack cannot tell.
  nb::callable describe, currentStream;
  nb::callable allocate;
  nb::object isNegated = plainTypes[0].attr("is_neg");
};

/// Never freed, as that would need an interpreter that is gone by then.
const Torch *torch = nullptr;

int32_t formatOf(const dlpack::Tensor &tensor) {
  using enum dlpack::TypeCode;
  // In the order of octile_format.
  constexpr std::array<std::pair<dlpack::TypeCode, int>, runtime::kFormatNames.size()> kTypes = {
      {{E4M3, 8},
       {E5M2, 8},
       {BFloat, 16},
       {Float, 16},
       {Float, 32},
       {Int, 32},
       {E8M0, 8},
       {UInt, 8},
       {Int, 64}}};
  const auto *found =
      std::ranges::find(kTypes, std::pair<dlpack::TypeCode, int>(tensor.code, tensor.bits));
  return found == kTypes.end() ? -1 : static_cast<int32_t>(found - kTypes.begin());
}

bool borrow(nb::handle object, Argument &argument) {
  dlpack::Tensor tensor{};
  if (torch->exchange->borrow(object.ptr(), &tensor) != 0) {
    PyErr_Clear();
    return false;
  }
  if (tensor.rank > OCTILE_MAX_RANK)
    return false;
  argument.view.data = static_cast<std::byte *>(tensor.data) + tensor.byteOffset;
  argument.view.format = formatOf(tensor);
  argument.view.rank = tensor.rank;
  for (int axis = 0; axis < tensor.rank; ++axis) {
    argument.view.shape[axis] = tensor.shape[axis];
    argument.view.strides[axis] = tensor.strides[axis] * (tensor.bits / 8);
  }
  if (tensor.deviceType == dlpack::DeviceType::Cuda)
    argument.device = tensor.deviceId;
  else if (tensor.deviceType == dlpack::DeviceType::Cpu)
    argument.device = kCpu;
  return true;
}

bool mayBeNegated(const octile_tensor &view) {
  return view.format == OCTILE_BF16 || view.format == OCTILE_F16 || view.format == OCTILE_F32;
}

const dlpack::Exchange *openCapsule(nb::handle capsule) {
  if (!PyCapsule_IsValid(capsule.ptr(), dlpack::kCapsuleName))
    return nullptr;
  const auto *exchange =
      static_cast<dlpack::Exchange *>(PyCapsule_GetPointer(capsule.ptr(), dlpack::kCapsuleName));
  while (exchange && exchange->majorVersion != dlpack::kMajorVersion)
    exchange = exchange->previous;
  return exchange && exchange->borrow ? exchange : nullptr;
}

/// Bytes that are equal for tensors with the same addresses and layouts.
nb::bytes fingerprint(nb::handle tensors) {
  std::vector<int64_t> words;
  for (const Input &input : readAll(tensors)) {
    const octile_tensor &view = input.view;
    words.insert(words.end(), {std::bit_cast<intptr_t>(view.data), view.format, view.rank,
                               input.device, input.negated});
    words.insert(words.end(), view.shape, view.shape + view.rank);
    words.insert(words.end(), view.strides, view.strides + view.rank);
  }
  return nb::bytes(words.data(), words.size() * sizeof(int64_t));
}

} // namespace

bool isPlainTensor(nb::handle object) {
  return std::ranges::any_of(torch->plainTypes,
                             [&](nb::handle type) { return object.type().is(type); });
}

Argument::Argument(nb::handle tensor) {
  if (torch->exchange && isPlainTensor(tensor) && borrow(tensor, *this))
    return;
  auto [tuple, number] = nb::cast<std::pair<ViewTuple, int>>(torch->describe(tensor));
  view = fromTuple(tuple);
  device = number;
}

bool Argument::liesAs(const Argument &other) const {
  // The most that any kernel asks of an address.
  auto misalignment = [](void *data) {
    return std::bit_cast<uintptr_t>(data) % runtime::kTmaAlignment;
  };
  const octile_tensor &a = view, &b = other.view;
  bool same = a.format == b.format && a.rank == b.rank && device == other.device &&
              misalignment(a.data) == misalignment(b.data) && !a.data == !b.data;
  for (int axis = 0; same && axis < a.rank; ++axis)
    same = a.shape[axis] == b.shape[axis] && a.strides[axis] == b.strides[axis];
  return same;
}

Input::Input(nb::handle tensor)
    : Argument(tensor), negated(mayBeNegated(view) && torch->isNegated(tensor).is(Py_True)) {}

Inputs readAll(nb::handle tensors) {
  Inputs inputs;
  inputs.reserve(nb::len(tensors));
  for (nb::handle tensor : tensors)
    inputs.emplace_back(tensor);
  return inputs;
}

void *currentStream(int device) {
  if (!torch->exchange)
    return PyLong_AsVoidPtr(torch->currentStream(device).ptr());
  void *stream = nullptr;
  if (torch->exchange->currentStream(dlpack::DeviceType::Cuda, device, &stream) != 0)
    nb::raise_python_error();
  return stream;
}

nb::object allocate(size_t bytes, int device) { return torch->allocate(bytes, device); }

octile_tensor fromTuple(const ViewTuple &tuple) {
  const auto &[address, format, shape, strides] = tuple;
  if (shape.size() > OCTILE_MAX_RANK || strides.size() != shape.size())
    runtime::fail(OCTILE_INVALID_ARGUMENT, "a tensor has ", shape.size(),
                  " dimensions, which no kernel takes");
  octile_tensor view = {
      std::bit_cast<void *>(address), format, static_cast<int32_t>(shape.size()), {}, {}};
  std::ranges::copy(shape, view.shape);
  std::ranges::copy(strides, view.strides);
  return view;
}

std::vector<ViewTuple> toTuples(std::span<const octile_tensor> views) {
  std::vector<ViewTuple> tuples;
  for (const octile_tensor &view : views)
    tuples.emplace_back(std::bit_cast<uintptr_t>(view.data), view.format,
                        std::vector(view.shape, view.shape + view.rank),
                        std::vector(view.strides, view.strides + view.rank));
  return tuples;
}

void bindTensors(nb::module_ &module) {
  module.attr("FORMATS") =
      std::vector<std::string>(runtime::kFormatNames.begin(), runtime::kFormatNames.end());
  module.attr("CPU") = kCpu;
  module.attr("ELSEWHERE") = kElsewhere;
  module.def("fingerprint", fingerprint);
  module.def("current_stream",
             [](int device) { return std::bit_cast<uintptr_t>(currentStream(device)); });
  module.def(
      "use_torch",
      [](std::vector<nb::object> plainTypes, nb::handle capsule, nb::callable describe,
         nb::callable stream, nb::callable allocate) {
        torch = new Torch{std::move(plainTypes), openCapsule(capsule), std::move(describe),
                          std::move(stream), std::move(allocate)};
        return torch->exchange != nullptr;
      },
      nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg());
}

} // namespace octile::python
