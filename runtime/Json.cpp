// Reads and writes the JSON of stored files, with errors that name the field at fault.

#include "runtime/Json.h"

#include <algorithm>
#include <utility>

namespace octile::runtime {

constexpr size_t kMaxDepth = 256;
constexpr size_t kMaxMembers = 20'000;
constexpr size_t kLineWidth = 100;

namespace {

/// Builds a document within the limits, in linear time. The library's own parser searches an
/// ordered object for each new key, which takes seconds on the header of a large checkpoint.
class Builder : public nlohmann::json_sax<Json> {
public:
  explicit Builder(size_t textBytes) : textBytes(textBytes) {}

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override { return add(value); }
  bool number_float(double value, const std::string &) override { return add(value); }
  bool string(std::string &value) override { return add(std::move(value)); }
  bool binary(binary_t &value) override { return add(std::move(value)); }
  bool start_array(size_t) override { return open(Json::array()); }
  bool start_object(size_t) override { return open(Json::object()); }
  bool end_array() override { return close(); }
  bool end_object() override { return close(); }

  bool key(std::string &name) override {
    unclosed.back().get_ref<Json::object_t &>().emplace_back(std::move(name), nullptr);
    return true;
  }

  bool parse_error(size_t byte, const std::string &, const Json::exception &error) override {
    if (dynamic_cast<const Json::out_of_range *>(&error))
      fail(OCTILE_BAD_FILE, "the JSON holds a number that is too large");
    fail(OCTILE_BAD_FILE, "the JSON is ", byte > textBytes ? "cut short" : "malformed", " at byte ",
         std::min(byte, textBytes));
  }

  Json document;

private:
  bool add(Json value) {
    if (unclosed.empty()) {
      document = std::move(value);
      return true;
    }
    Json &parent = unclosed.back();
    if (parent.is_array())
      parent.push_back(std::move(value));
    else
      parent.back() = std::move(value);
    if (parent.size() > kMaxMembers)
      fail(OCTILE_BAD_FILE, "the JSON has a list of more than ", kMaxMembers, " members");
    return true;
  }

  bool open(Json container) {
    if (unclosed.size() == kMaxDepth)
      fail(OCTILE_BAD_FILE, "the JSON nests more than ", kMaxDepth, " deep");
    unclosed.push_back(std::move(container));
    return true;
  }

  bool close() {
    Json container = std::move(unclosed.back());
    unclosed.pop_back();
    return add(std::move(container));
  }

  size_t textBytes;
  /// The arrays and objects round the next value, outermost first.
  std::vector<Json> unclosed;
};

} // namespace

Json parseJson(std::string_view text) {
  Builder builder(text.size());
  Json::sax_parse(text, &builder);
  return std::move(builder.document);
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
