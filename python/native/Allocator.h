// Has PyTorch allocate a call's outputs.

#pragma once

#include "python/native/Binding.h"
#include "runtime/Layout.h"

namespace octile::python {

/// An output's contiguous axis, counted from the end, and the bytes that its rows are padded to.
using Layout = std::pair<int, int>;

/// Makes tensors of one shape, with a prototype's type and device. PyTorch takes those from a
/// tensor faster than it parses them.
class Maker {
public:
  /// The strides count elements.
  Maker(nb::handle prototype, std::span<const int64_t> shape, std::span<const int64_t> strides) {
    bool isContiguous = !shape.empty();
    int64_t elements = 1;
    for (size_t axis = shape.size(); axis-- > 0; elements *= shape[axis])
      isContiguous &= strides[axis] == elements;
    // PyTorch parses separate sizes fastest.
    method = prototype.attr(isContiguous ? "new_empty" : "new_empty_strided");
    arguments = isContiguous ? toTuple(shape) : nb::make_tuple(toTuple(shape), toTuple(strides));
  }

  nb::object operator()() const {
    PyObject *tensor = PyObject_Call(method.ptr(), arguments.ptr(), nullptr);
    if (!tensor)
      nb::raise_python_error();
    return nb::steal(tensor);
  }

private:
  static nb::tuple toTuple(std::span<const int64_t> numbers) {
    nb::list list;
    for (int64_t number : numbers)
      list.append(number);
    return nb::tuple(list);
  }

  nb::object method;
  nb::tuple arguments;
};

/// Lays out the outputs of an example's type and device.
class Allocator {
public:
  Allocator(nb::handle example, Layout layout)
      : prototype(example.attr("new_empty")(0)), layout(layout) {}

  Maker makerOf(const octile_tensor &wanted) const {
    auto format = static_cast<runtime::Format>(wanted.format);
    octile_tensor view = runtime::layOut(format, runtime::shapeOf(wanted),
                                         wanted.rank + layout.first, layout.second);
    std::span<int64_t> strides(view.strides, view.rank);
    for (int64_t &stride : strides)
      stride /= runtime::elementBytes(format);
    return {prototype, runtime::shapeOf(view), strides};
  }

private:
  nb::object prototype;
  Layout layout;
};

} // namespace octile::python
