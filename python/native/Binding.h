// What the parts of the extension share. octile/_core/_native.pyi describes it for Python.

#pragma once

#include "octile/runtime.hpp"
#include "python/native/Gil.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

namespace octile::python {

namespace nb = nanobind;

/// Paths and specs may hold bytes that are not UTF-8, which Python keeps as lone surrogates.
inline std::string encode(nb::handle text) {
  auto bytes =
      nb::steal<nb::bytes>(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape"));
  if (!bytes.is_valid())
    nb::raise_python_error();
  return {bytes.c_str(), bytes.size()};
}

inline nb::str decode(const std::string &text, const char *errors = "replace") {
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(text.c_str(), std::ssize(text), errors));
}

void bindCompiler(nb::module_ &module);
void bindKernel(nb::module_ &module);
void bindLauncher(nb::module_ &module);
void bindTable(nb::module_ &module);
void bindTapes(nb::module_ &module);
void bindTensors(nb::module_ &module);

} // namespace octile::python
