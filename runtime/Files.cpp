// Reads whole files, and writes them so that nobody sees half of one.

#include "runtime/Files.h"

#include "runtime/Error.h"

#include <array>
#include <cstdio>
#include <list>
#include <memory>
#include <random>

#include <sys/stat.h>
#include <unistd.h>

namespace octile::runtime {

namespace fs = std::filesystem;

namespace {

struct Closer {
  void operator()(FILE *file) const { std::fclose(file); }
};
using File = std::unique_ptr<FILE, Closer>;

[[noreturn]] void failOn(const char *action, const fs::path &path) {
  std::string reason = std::generic_category().message(errno);
  fail(OCTILE_BAD_FILE, "cannot ", action, " '", path.string(), "': ", reason);
}

/// A file's next contents, which are removed unless they are committed.
class StagedFile {
public:
  explicit StagedFile(const fs::path &path) : path(path) {}
  StagedFile(const StagedFile &) = delete;
  StagedFile &operator=(const StagedFile &) = delete;
  ~StagedFile() {
    if (!temporary.empty())
      std::remove(temporary.c_str());
  }

  void write(std::string_view bytes) {
    // A rename would replace a device or a pipe, or a link and not what it points to.
    std::error_code error;
    fs::file_status earlier = fs::status(path, error);
    if (!fs::exists(earlier) || fs::is_regular_file(earlier)) {
      target = fs::exists(earlier) ? fs::canonical(path, error) : path;
      temporary = target.parent_path() / concat(".octile-", getpid(), "-", std::random_device()());
    }
    File file(temporary.empty() ? std::fopen(path.c_str(), "we")
                                : std::fopen(temporary.c_str(), "wxe"));
    if (!file)
      failOn("write", path);
    // The new file gets the permissions of the one that it replaces.
    if (fs::is_regular_file(earlier))
      fs::permissions(temporary, earlier.permissions() & fs::perms::all, error);
    if (std::fwrite(bytes.data(), 1, bytes.size(), file.get()) != bytes.size() ||
        std::fflush(file.get()) != 0 || (!temporary.empty() && fsync(fileno(file.get())) != 0))
      failOn("write", path);
  }

  void commit() {
    if (!temporary.empty() && std::rename(temporary.c_str(), target.c_str()) != 0)
      failOn("write", path);
    temporary.clear();
  }

private:
  fs::path path, target, temporary;
};

} // namespace

static std::string readAll(FILE *file, const fs::path &name, size_t limit) {
  auto requireFits = [&](size_t size) {
    if (size > limit)
      fail(OCTILE_BAD_FILE, "cannot read '", name.string(), "': it has over ", limit, " bytes");
  };
  std::string bytes;
  // Only a regular file can be checked before it is read. A pipe has no size.
  if (struct stat status{}; fstat(fileno(file), &status) == 0 && S_ISREG(status.st_mode)) {
    requireFits(status.st_size);
    bytes.reserve(status.st_size);
  }
  std::array<char, 1 << 16> block;
  while (!std::feof(file)) {
    size_t count = std::fread(block.data(), 1, block.size(), file);
    if (std::ferror(file))
      failOn("read", name);
    requireFits(bytes.size() + count);
    bytes.append(block.data(), count);
  }
  return bytes;
}

std::string readFile(const fs::path &path, size_t limit) {
  File file(std::fopen(path.c_str(), "re"));
  if (!file)
    failOn("read", path);
  return readAll(file.get(), path, limit);
}

std::string readStandardInput(size_t limit) { return readAll(stdin, "<stdin>", limit); }

void requireWritable(const fs::path &path) {
  std::error_code error;
  if (fs::is_directory(path, error)) {
    errno = EISDIR;
    failOn("write", path);
  }
  fs::path folder = fs::absolute(path, error).parent_path() / ".";
  if (access((fs::exists(path, error) ? path : folder).c_str(), W_OK) != 0)
    failOn("write", path);
}

void writeFiles(std::span<const FileContents> files) {
  std::list<StagedFile> staged;
  for (const FileContents &file : files)
    staged.emplace_back(file.path).write(file.bytes);
  for (StagedFile &file : staged)
    file.commit();
}

} // namespace octile::runtime
