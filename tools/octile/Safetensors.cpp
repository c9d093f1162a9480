// Reads and writes safetensors.

#include "tools/octile/Safetensors.h"

#include "runtime/Json.h"
#include "runtime/Layout.h"

#include <bit>
#include <cstring>

namespace octile::cli {

using runtime::fail;
using runtime::Field;
using runtime::Json;

static_assert(std::endian::native == std::endian::little);

/// The format's own limit.
constexpr uint64_t kLargestHeader = 100'000'000;
/// The one entry of a header that is not a tensor.
constexpr std::string_view kMetadataKey = "__metadata__";

static StoredTensor parseEntry(const Field &entry, std::string_view data) {
  StoredTensor tensor;
  tensor.dtype = entry["dtype"].string();
  for (const Field &extent : entry["shape"].elements())
    tensor.shape.push_back(extent.integer());
  std::vector<Field> offsets = entry["data_offsets"].elements();
  if (offsets.size() != 2)
    entry["data_offsets"].refuse("[begin, end]");
  int64_t begin = offsets[0].integer();
  int64_t end = offsets[1].integer(begin);
  if (end > std::ssize(data))
    offsets[1].refuse(runtime::concat("at most ", data.size(), ", so the file may be cut short"));
  tensor.bytes = data.substr(begin, end - begin);
  return tensor;
}

StoredTensors parseSafetensors(std::string_view file) {
  uint64_t length = 0;
  if (file.size() <= sizeof(length) || file[sizeof(length)] != '{')
    fail(OCTILE_BAD_FILE, "this is not a safetensors file");
  std::memcpy(&length, file.data(), sizeof(length));
  file.remove_prefix(sizeof(length));
  if (length > std::min<uint64_t>(file.size(), kLargestHeader))
    fail(OCTILE_BAD_FILE, "the header claims ", length, " bytes; expected at most ",
         std::min<uint64_t>(file.size(), kLargestHeader));

  Json header = runtime::parseJson(file.substr(0, length));
  StoredTensors tensors;
  for (const auto &item : header.items())
    if (item.key() != kMetadataKey)
      tensors[item.key()] = parseEntry(Field(item.value(), item.key()), file.substr(length));
  return tensors;
}

std::string printSafetensors(const StoredTensors &tensors) {
  Json entries = Json::object();
  size_t offset = 0;
  for (const auto &[name, tensor] : tensors) {
    if (name == kMetadataKey)
      fail(OCTILE_INVALID_ARGUMENT, "a safetensors file cannot hold a tensor named '", name, "'");
    entries[name] = {{"dtype", tensor.dtype},
                     {"shape", tensor.shape},
                     {"data_offsets", {offset, offset + tensor.bytes.size()}}};
    offset += tensor.bytes.size();
  }
  std::string header = entries.dump();
  uint64_t length = runtime::roundUp(std::ssize(header), sizeof(length));
  header.resize(length, ' ');

  std::string file(reinterpret_cast<const char *>(&length), sizeof(length));
  file += header;
  for (const auto &[name, tensor] : tensors)
    file += tensor.bytes;
  return file;
}

} // namespace octile::cli
