// Reads whole files, and writes them so that nobody sees half of one.

#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace octile::runtime {

/// Throws an Error that names the path, also if the file has more than `limit` bytes.
std::string readFile(const std::filesystem::path &path, size_t limit);
std::string readStandardInput(size_t limit);

/// Throws the Error that writing the file would, as far as permissions tell, before any work is
/// done.
void requireWritable(const std::filesystem::path &path);

struct FileContents {
  std::filesystem::path path;
  std::string_view bytes;
};

/// Writes every file under a temporary name, and only then renames them into place, in order. A
/// failed write throws an Error and leaves the folder as it was. A file that is replaced keeps its
/// permissions.
void writeFiles(std::span<const FileContents> files);

inline void writeFile(const std::filesystem::path &path, std::string_view bytes) {
  writeFiles({{FileContents{path, bytes}}});
}

} // namespace octile::runtime
