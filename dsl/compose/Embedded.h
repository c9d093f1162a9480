// The specs that are built into the compiler, so that it needs no files beside it.

#pragma once

#include <span>
#include <string_view>

namespace octile::dsl {

struct EmbeddedFile {
  std::string_view name, text;
};

/// builtins.oct, and then the files of the library.
std::span<const EmbeddedFile> embeddedFiles();

} // namespace octile::dsl
