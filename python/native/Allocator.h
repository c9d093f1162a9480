// Has PyTorch allocate a call's outputs.

#pragma once

#include "python/native/Binding.h"
#include "runtime/Layout.h"

namespace octile::python {

/// An output's contiguous axis, counted from the end, and the bytes that its rows are padded to.
using Layout = std::pair<int, int>;

/// Makes a tensor of one shape.
struct Maker {
  nb::object operator()() const {
    PyObject *tensor = PyObject_Call(method.ptr(), arguments.ptr(), nullptr);
    if (!tensor)
      nb::raise_python_error();
    return nb::steal(tensor);
  }

  nb::handle method;
  nb::tuple arguments;
};

/// Makes tensors of an example's type and device. It must outlive its makers.
class Allocator {
public:
  Allocator(nb::handle example, Layout layout)
      : prototype(example.attr("new_empty")(0)), layout(layout) {}

  Maker makerOf(const octile_tensor &wanted) const {
    auto format = static_cast<runtime::Format>(wanted.format);
    octile_tensor view = runtime::layOut(format, runtime::shapeOf(wanted),
                                         wanted.rank + layout.first, layout.second);
    int64_t element = runtime::elementBytes(format);
    // PyTorch parses separate sizes fastest.
    if (view.rank == 2 && layout.first == -1 && view.strides[0] == view.shape[1] * element)
      return {newEmpty, nb::make_tuple(view.shape[0], view.shape[1])};
    nb::list shape, strides;
    for (int axis = 0; axis < view.rank; ++axis) {
      shape.append(view.shape[axis]);
      strides.append(view.strides[axis] / element);
    }
    return {newStrided, nb::make_tuple(nb::tuple(shape), nb::tuple(strides))};
  }

private:
  nb::object prototype;
  nb::object newEmpty = prototype.attr("new_empty");
  nb::object newStrided = prototype.attr("new_empty_strided");
  Layout layout;
};

} // namespace octile::python
