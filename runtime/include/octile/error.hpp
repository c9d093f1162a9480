// A status of the C API and its message, as a C++ exception.

#pragma once

#include "octile/runtime.h"

#include <stdexcept>
#include <string>

namespace octile {

class Error : public std::runtime_error {
public:
  Error(octile_status status, const std::string &message)
      : std::runtime_error(message), status(status) {}

  octile_status status;
};

} // namespace octile
