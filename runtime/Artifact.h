// A compiled kernel as bytes, and its stored form: a JSON manifest beside the code.

#pragma once

#include <string>

namespace octile::runtime {

/// Either kind of code may be empty. With neither, a kernel can only check calls.
struct Artifact {
  std::string manifest;
  std::string ptx;
  std::string cubin;
};

/// Throws an Error unless there is PTX or a cubin.
void requireCode(const Artifact &artifact, const std::string &kernel);

/// Writes the manifest at `path` with the checksums of the code, and the code beside it.
void saveArtifact(const Artifact &artifact, const std::string &path);

/// Throws an Error that names the file, unless all is as saveArtifact left it.
Artifact loadArtifact(const std::string &path);

} // namespace octile::runtime
