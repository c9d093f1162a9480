// How the runtime fails: with an exception inside, and a status and a message at the C boundary.

#pragma once

#include "octile/error.hpp"
#include "runtime/Text.h"

namespace octile::runtime {

using octile::Error;

/// Throws an Error. Out of line, so that a check costs its caller one branch.
template <typename... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(octile_status status, const Parts &...parts) {
  throw Error(status, concat(parts...));
}

/// Runs `body`, and puts a file's path before the message of any Error that it throws.
template <typename Body>
auto naming(const std::string &path, const Body &body) {
  try {
    return body();
  } catch (const Error &error) {
    fail(error.status, path, ": ", error.what());
  }
}

} // namespace octile::runtime
