// Stores a compiled kernel. The driver takes code with no length and may crash on a damaged image,
// so the manifest records a checksum of each file.

#include "runtime/Artifact.h"

#include "runtime/Files.h"
#include "runtime/Json.h"
#include "runtime/ManifestJson.h"

#include <array>
#include <cinttypes>

namespace octile::runtime {

constexpr size_t kLargestManifest = size_t{16} << 20;
constexpr size_t kLargestCode = size_t{1} << 30;

constexpr std::array kCodeKinds = {std::pair("ptx", &Artifact::ptx),
                                   std::pair("cubin", &Artifact::cubin)};

/// The manifest names no file, so a kernel can be renamed and cannot point outside its folder.
static std::string codePath(std::string_view path, const char *kind) {
  constexpr std::string_view kExtension = ".json";
  if (path.ends_with(kExtension))
    path.remove_suffix(kExtension.size());
  return concat(path, ".", kind);
}

/// The 64-bit FNV-1a hash, in hexadecimal.
static std::string fingerprint(std::string_view bytes) {
  uint64_t hash = 0xcbf29ce484222325;
  for (unsigned char byte : bytes)
    hash = (hash ^ byte) * 0x100000001b3;
  std::array<char, 17> text{};
  std::snprintf(text.data(), text.size(), "%016" PRIx64, hash);
  return text.data();
}

void requireCode(const Artifact &artifact, const std::string &kernel) {
  if (artifact.ptx.empty() && artifact.cubin.empty())
    fail(OCTILE_BAD_FILE, "kernel '", kernel, "' has no code; expected PTX or a cubin");
}

void saveArtifact(const Artifact &artifact, const std::string &path) {
  requireCode(artifact, parseManifest(artifact.manifest).kernel);
  Json json = parseJson(artifact.manifest);
  json["code"] = Json::object();
  std::vector<FileContents> files;
  for (auto [kind, member] : kCodeKinds) {
    const std::string &code = artifact.*member;
    if (code.empty())
      continue;
    json["code"][kind] = {{"bytes", code.size()}, {"fnv1a", fingerprint(code)}};
    files.push_back({codePath(path, kind), code});
  }
  std::string manifest = printJson(json);
  files.push_back({path, manifest});
  writeFiles(files);
}

static std::string loadCode(const Field &entry, const std::string &path) {
  std::string code = readFile(path, kLargestCode);
  if (std::ssize(code) != entry["bytes"].integer(1) || fingerprint(code) != entry["fnv1a"].string())
    fail(OCTILE_BAD_FILE, "'", path, "' is damaged, or belongs to another kernel");
  return code;
}

Artifact loadArtifact(const std::string &path) {
  Artifact artifact;
  artifact.manifest = readFile(path, kLargestManifest);
  naming(path, [&] {
    std::string kernel = parseManifest(artifact.manifest).kernel;
    Json json = parseJson(artifact.manifest);
    Field root(json);
    for (auto [kind, member] : kCodeKinds)
      if (std::optional<Field> entry = root["code"].find(kind))
        artifact.*member = loadCode(*entry, codePath(path, kind));
    requireCode(artifact, kernel);
  });
  return artifact;
}

} // namespace octile::runtime
