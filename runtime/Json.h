// Reads and writes the JSON of stored files, with errors that name the field at fault.

#pragma once

#include "runtime/Error.h"

#include <nlohmann/json.hpp>

#include <limits>
#include <optional>
#include <span>

namespace octile::runtime {

/// Keeps fields in the order of writing, which is the order to read them in.
using Json = nlohmann::ordered_json;

/// Throws an Error if the text is not JSON, or is too deep or too wide to read safely.
Json parseJson(std::string_view text);

/// Indents, but keeps each value that fits on one line there.
std::string printJson(const Json &json);

/// A value in a document that someone else wrote. Each accessor throws an Error on a mismatch.
class Field {
public:
  explicit Field(const Json &json, std::string path = "") : json(json), path(std::move(path)) {}

  Field operator[](const std::string &key) const;
  /// An object's member, unless it is absent or null.
  std::optional<Field> find(const std::string &key) const;
  std::vector<Field> elements() const;

  std::string string() const;
  bool boolean() const;
  int64_t integer(int64_t lowest = 0, int64_t highest = std::numeric_limits<int64_t>::max()) const;
  /// The place of this string among `names`.
  size_t choice(std::span<const std::string_view> names) const;

  /// Checks the `format` and `version` with which every stored file begins.
  void expectFormat(std::string_view format, int newestVersion) const;

  [[noreturn]] void refuse(const std::string &expected) const;

  const Json &json;

private:
  std::string path;
};

} // namespace octile::runtime
