// Reads and writes the JSON of stored files, with errors that name the field at fault.

#include "runtime/Json.h"

#include <algorithm>
#include <array>
#include <utility>

namespace octile::runtime {

constexpr int kMaxDepth = 256;
/// The library takes time that is quadratic in the members of one object or array.
constexpr int kMaxMembers = 20'000;
constexpr size_t kLineWidth = 100;

Json parseJson(std::string_view text) {
  using Event = Json::parse_event_t;
  std::array<int, kMaxDepth + 2> members{};
  auto limit = [&](int depth, Event event, Json &) {
    if (depth > kMaxDepth)
      fail(OCTILE_BAD_FILE, "the JSON nests more than ", kMaxDepth, " deep");
    if (event == Event::object_start || event == Event::array_start)
      members[depth + 1] = 0;
    else if (event != Event::key && ++members[depth] > kMaxMembers)
      fail(OCTILE_BAD_FILE, "the JSON has a list of more than ", kMaxMembers, " members");
    return true;
  };
  try {
    return Json::parse(text, limit);
  } catch (const Json::parse_error &error) {
    fail(OCTILE_BAD_FILE, "the JSON is ", error.byte > text.size() ? "cut short" : "malformed",
         " at byte ", std::min(error.byte, text.size()));
  } catch (const Json::out_of_range &) {
    fail(OCTILE_BAD_FILE, "the JSON holds a number that is too large");
  }
}

static std::string printLine(const Json &json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

static void print(const Json &json, const std::string &indent, std::string &text) {
  std::string line = printLine(json);
  size_t column = text.size() - (text.rfind('\n') + 1);
  if (!json.is_structured() || json.empty() || column + line.size() < kLineWidth) {
    text += line;
    return;
  }
  std::string separator = json.is_object() ? "{\n" : "[\n";
  for (const auto &item : json.items()) {
    text += concat(std::exchange(separator, ",\n"), indent, "  ");
    if (json.is_object())
      text += printLine(item.key()) + ": ";
    print(item.value(), indent + "  ", text);
  }
  text += concat("\n", indent, json.is_object() ? "}" : "]");
}

std::string printJson(const Json &json) {
  std::string text;
  print(json, "", text);
  return text + "\n";
}

void Field::refuse(const std::string &expected) const {
  constexpr size_t kLongestQuote = 40;
  std::string came = printLine(json);
  if (came.size() > kLongestQuote)
    came = concat("a long ", json.type_name());
  fail(OCTILE_BAD_FILE, path.empty() ? "the document" : path, " is ", came, "; expected ",
       expected);
}

std::optional<Field> Field::find(const std::string &key) const {
  if (!json.is_object())
    refuse("an object");
  auto member = json.find(key);
  if (member == json.end() || member->is_null())
    return std::nullopt;
  return Field(*member, path.empty() ? key : concat(path, ".", key));
}

Field Field::operator[](const std::string &key) const {
  std::optional<Field> member = find(key);
  if (!member)
    fail(OCTILE_BAD_FILE, path.empty() ? "the document" : path, " has no field '", key, "'");
  return *member;
}

std::vector<Field> Field::elements() const {
  if (!json.is_array())
    refuse("an array");
  std::vector<Field> fields;
  for (const Json &element : json)
    fields.emplace_back(element, concat(path, "[", fields.size(), "]"));
  return fields;
}

std::string Field::string() const {
  if (!json.is_string())
    refuse("a string");
  return json.get<std::string>();
}

bool Field::boolean() const {
  if (!json.is_boolean())
    refuse("true or false");
  return json.get<bool>();
}

int64_t Field::integer(int64_t lowest, int64_t highest) const {
  bool fits = json.is_number_integer() && (!json.is_number_unsigned() || json.get<int64_t>() >= 0);
  if (!fits || json.get<int64_t>() < lowest || json.get<int64_t>() > highest)
    refuse(highest == std::numeric_limits<int64_t>::max()
               ? concat("an integer of at least ", lowest)
               : concat("an integer from ", lowest, " to ", highest));
  return json.get<int64_t>();
}

size_t Field::choice(std::span<const std::string_view> names) const {
  auto found = std::ranges::find(names, string());
  if (found != names.end())
    return found - names.begin();
  refuse(concat(names.size() == 1 ? "" : "one of ", join(names, ", ")));
}

void Field::expectFormat(std::string_view format, int newestVersion) const {
  (*this)["format"].choice({&format, 1});
  int64_t version = (*this)["version"].integer(1);
  if (version > newestVersion)
    fail(OCTILE_BAD_FILE, "this is ", format, " version ", version,
         ", and this release of Octile reads up to version ", newestVersion, "; upgrade Octile");
}

} // namespace octile::runtime
