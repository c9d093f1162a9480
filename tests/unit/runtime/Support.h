// Helpers for tests of code that throws an Error and writes files.

#pragma once

#include "octile/error.hpp"

#include <gmock/gmock.h>

#include <filesystem>

/// The message of the Error that a statement throws.
#define ERROR_OF(...)                                                                              \
  [&]() -> std::string {                                                                           \
    try {                                                                                          \
      __VA_ARGS__;                                                                                 \
    } catch (const ::octile::Error &error) {                                                       \
      return error.what();                                                                         \
    }                                                                                              \
    return "no error";                                                                             \
  }()

namespace octile {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class TemporaryFolder {
public:
  TemporaryFolder() { EXPECT_NE(mkdtemp(path.data()), nullptr); }
  ~TemporaryFolder() { std::filesystem::remove_all(path); }

  std::string operator/(const std::string &name) const { return path + "/" + name; }

  std::set<std::string> names() const {
    std::set<std::string> found;
    for (const auto &entry : std::filesystem::directory_iterator(path))
      found.insert(entry.path().filename());
    return found;
  }

private:
  std::string path = ::testing::TempDir() + "octile-XXXXXX";
};

} // namespace octile
