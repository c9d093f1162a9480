// Reads and writes safetensors: an 8-byte length, a JSON header, then the tensors' row-major bytes.

#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace octile::cli {

struct StoredTensor {
  /// Such as "F8_E4M3".
  std::string dtype;
  std::vector<int64_t> shape;
  std::string_view bytes;
};

using StoredTensors = std::map<std::string, StoredTensor>;

/// The result points into `file`. Throws an Error if the header is malformed or points outside the
/// file. Whether the bytes suit a tensor's type and shape is for the reader of that tensor to say.
StoredTensors parseSafetensors(std::string_view file);

std::string printSafetensors(const StoredTensors &tensors);

} // namespace octile::cli
