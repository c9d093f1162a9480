// An entry is one file, named for the hash of its key: a checksum, and then its value as CBOR.

#include "codegen/store/Cache.h"

#include "runtime/Files.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/BLAKE3.h"
#include "llvm/Support/CachePruning.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"

#include <atomic>

#include <utime.h>

using namespace llvm;
using octile::runtime::Json;

namespace octile::codegen {
namespace {

/// LLVM's pruner deletes only files that begin so, and leaves anything else in the folder alone.
constexpr StringLiteral kPrefix = "llvmcache-";
constexpr StringLiteral kDefaultLimit = "2g";
/// Pruning reads the whole folder, so a process writes this share of the limit between two.
constexpr uint64_t kSlackShare = 64;
constexpr size_t kDigestDigits = 32;

std::string variable(StringRef name) { return sys::Process::GetEnv(name).value_or(""); }

std::string folder() {
  if (std::string chosen = variable("OCTILE_CACHE_DIR"); !chosen.empty())
    return chosen;
  SmallString<128> path(variable("XDG_CACHE_HOME"));
  if (path.empty() && sys::path::home_directory(path))
    sys::path::append(path, ".cache");
  sys::path::append(path, "octile");
  return path.str().str();
}

/// Unlike JSON's text, CBOR takes any bytes in a string.
std::string encode(const Json &json) {
  std::string bytes;
  Json::to_cbor(json, bytes);
  return bytes;
}

std::string digest(std::initializer_list<StringRef> parts) {
  BLAKE3 hasher;
  for (StringRef part : parts)
    hasher.update(part);
  return toHex(hasher.final<kDigestDigits / 2>(), /*LowerCase=*/true);
}

std::string pathOf(StringRef name) { return (folder() + "/" + kPrefix + name).str(); }

llvm::Error prune(size_t written) {
  std::string limit = variable("OCTILE_CACHE_SIZE");
  Expected<CachePruningPolicy> policy =
      parseCachePruningPolicy("prune_interval=0s:prune_after=0s:cache_size=0%:cache_size_bytes=" +
                              (limit.empty() ? kDefaultLimit.str() : limit));
  if (!policy) {
    consumeError(policy.takeError());
    return createStringError("OCTILE_CACHE_SIZE is '" + limit + "', so the kernel cache has no " +
                             "limit; expected bytes, or a number that ends in k, m or g");
  }
  static std::atomic<uint64_t> unpruned = UINT32_MAX;
  unpruned += written;
  if (unpruned > std::min<uint64_t>(policy->MaxSizeBytes / kSlackShare, INT32_MAX)) {
    unpruned = 0;
    pruneCache(folder(), *policy);
  }
  return llvm::Error::success();
}

} // namespace

std::optional<Json> readCache(const Json &key) {
  std::string name = digest({encode(key)});
  std::string path = pathOf(name);
  auto file = MemoryBuffer::getFile(path, /*IsText=*/false, /*RequiresNullTerminator=*/false,
                                    /*IsVolatile=*/true);
  if (!file)
    return std::nullopt;
  StringRef value = (*file)->getBuffer().substr(kDigestDigits);
  if (!(*file)->getBuffer().starts_with(digest({name, value})))
    return std::nullopt;
  // Eviction goes by the time of access, which many file systems do not keep by themselves.
  utime(path.c_str(), nullptr);
  return Json::from_cbor(value.begin(), value.end());
}

llvm::Error writeCache(const Json &key, const Json &entry) {
  std::string name = digest({encode(key)});
  std::string value = encode(entry);
  // If this fails, so does the write, with a better message.
  std::ignore = sys::fs::create_directories(folder(), /*IgnoreExisting=*/true, sys::fs::owner_all);
  try {
    runtime::writeFile(pathOf(name), digest({name, value}) + value);
  } catch (const runtime::Error &error) {
    return createStringError(Twine("the kernel cache takes no entry, so the next process will ") +
                             "compile again; set OCTILE_CACHE_DIR to another folder (" +
                             error.what() + ")");
  }
  return prune(value.size());
}

} // namespace octile::codegen
