// Writes and reads the manifest as JSON.

#include "runtime/ManifestJson.h"

#include "runtime/Json.h"
#include "runtime/Layout.h"

namespace octile::runtime {
namespace {

constexpr std::array<std::string_view, 4> kAccessNames = {"input", "output", "accumulate",
                                                          "workspace"};
/// In the order of Parameter's alternatives.
constexpr std::array<std::string_view, 5> kParameterNames = {"tensor_map", "address", "stride",
                                                             "value", "scalar"};
/// In the order of Expr::Kind, from Add.
constexpr std::array<std::string_view, 13> kOperatorNames = {
    "+", "-", "*", "floordiv", "ceildiv", "min", "max", "<", "<=", "==", "!=", "and", "or"};
constexpr size_t kFirstOperator = static_cast<size_t>(Expr::Kind::Add);

class Writer {
public:
  explicit Writer(const Manifest &manifest) : manifest(manifest) {}

  Json write() const {
    Json json = {{"format", kManifestFormat},          {"version", kManifestVersion},
                 {"kernel", manifest.kernel},          {"target", manifest.target},
                 {"compiler", manifest.compiler},      {"sizes", write(manifest.sizes)},
                 {"tensors", write(manifest.tensors)}, {"variants", write(manifest.variants)}};
    if (!manifest.divisors.empty())
      json["divisors"] = write(manifest.divisors);
    return json;
  }

private:
  template <typename Item>
  Json write(const std::vector<Item> &items) const {
    Json list = Json::array();
    for (const Item &item : items)
      list.push_back(write(item));
    return list;
  }

  Json write(const Expr &expr) const {
    if (expr.kind == Expr::Kind::Constant)
      return expr.value;
    if (expr.kind == Expr::Kind::Size)
      return manifest.sizes[expr.value].name;
    return Json::array({kOperatorNames[static_cast<size_t>(expr.kind) - kFirstOperator],
                        write(expr.operands[0]), write(expr.operands[1])});
  }

  static Json write(const Size &size) {
    Json json = {{"name", size.name}};
    if (size.fixed)
      json["fixed"] = *size.fixed;
    return json;
  }

  Json write(const Tensor &tensor) const {
    Json json = {{"name", tensor.name},
                 {"format", formatName(tensor.format)},
                 {"access", kAccessNames[static_cast<size_t>(tensor.access)]},
                 {"shape", write(tensor.shape)},
                 {"major", tensor.major},
                 {"alignment", tensor.alignment},
                 {"multiple", tensor.multiple}};
    if (tensor.inPlace)
      json["in_place"] = *tensor.inPlace;
    if (tensor.whole)
      json["whole"] = true;
    if (tensor.byValue)
      json["by_value"] = true;
    return json;
  }

  Json write(const Parameter &parameter) const {
    Json json = {{"kind", kParameterNames[parameter.index()]}};
    const auto *map = std::get_if<TensorMapParameter>(&parameter);
    if (map)
      json.update({{"tensor", map->tensor},
                   {"axes", map->axes},
                   {"box", map->box},
                   {"swizzle", map->swizzle}});
    else if (const auto *address = std::get_if<AddressParameter>(&parameter))
      json["tensor"] = address->tensor;
    else if (const auto *stride = std::get_if<StrideParameter>(&parameter))
      json.update({{"tensor", stride->tensor}, {"axis", stride->axis}});
    else if (const auto *scalar = std::get_if<ScalarParameter>(&parameter))
      json["tensor"] = scalar->tensor;
    else
      json["value"] = write(std::get<ValueParameter>(parameter).value);
    if (map && map->trim)
      json["trim"] = *map->trim;
    if (map && map->strided)
      json["strided"] = {{"axis", map->strided->axis},
                         {"step", map->strided->step},
                         {"first", map->strided->first}};
    return json;
  }

  Json write(const Launch &launch) const {
    return {{"function", launch.function},
            {"work", write(launch.work)},
            {"waves", launch.waves},
            {"threads", launch.threads},
            {"cluster", launch.cluster},
            {"shared_bytes", launch.sharedBytes},
            {"occupancy", launch.occupancy},
            {"dependent", launch.dependent},
            {"parameters", write(launch.parameters)}};
  }

  Json write(const Variant &variant) const {
    return {{"when", variant.when ? write(*variant.when) : Json()},
            {"schedule", variant.schedule},
            {"workspace", write(variant.workspace)},
            {"launches", write(variant.launches)}};
  }

  const Manifest &manifest;
};

/// Checks types and names. Ranges are verifyManifest's job.
class Reader {
public:
  Manifest read(const Field &root) {
    root.expectFormat(kManifestFormat, kManifestVersion);
    Manifest manifest;
    manifest.kernel = root["kernel"].string();
    manifest.target = root["target"].string();
    manifest.compiler = root["compiler"].string();
    read(root["sizes"], manifest.sizes);
    for (const Size &size : manifest.sizes)
      sizeNames.push_back(size.name);
    read(root["tensors"], manifest.tensors);
    if (std::optional<Field> divisors = root.find("divisors"))
      read(*divisors, manifest.divisors);
    read(root["variants"], manifest.variants);
    return manifest;
  }

private:
  template <typename Item>
  void read(const Field &field, std::vector<Item> &items) const {
    for (const Field &element : field.elements())
      read(element, items.emplace_back());
  }

  static void read(const Field &field, int &value) {
    value = static_cast<int>(field.integer(0, std::numeric_limits<int>::max()));
  }

  static void read(const Field &field, std::string &text) { text = field.string(); }

  void read(const Field &field, Expr &expr) const {
    if (field.json.is_number()) {
      expr.value = field.integer(std::numeric_limits<int64_t>::min());
    } else if (field.json.is_string()) {
      expr.kind = Expr::Kind::Size;
      expr.value = static_cast<int64_t>(field.choice(sizeNames));
    } else {
      if (!field.json.is_array() || field.json.size() != 3)
        field.refuse("an integer, a size or [operator, left, right]");
      std::vector<Field> parts = field.elements();
      expr.kind = static_cast<Expr::Kind>(kFirstOperator + parts[0].choice(kOperatorNames));
      read(parts[1], expr.operands.emplace_back());
      read(parts[2], expr.operands.emplace_back());
    }
  }

  static void read(const Field &field, Size &size) {
    size.name = field["name"].string();
    if (std::optional<Field> fixed = field.find("fixed"))
      size.fixed = fixed->integer(0, std::numeric_limits<int32_t>::max());
  }

  void read(const Field &field, Tensor &tensor) const {
    tensor.name = field["name"].string();
    tensor.format = static_cast<Format>(field["format"].choice(kFormatNames));
    tensor.access = static_cast<Access>(field["access"].choice(kAccessNames));
    read(field["shape"], tensor.shape);
    read(field["major"], tensor.major);
    read(field["alignment"], tensor.alignment);
    tensor.multiple = field["multiple"].integer(1);
    if (std::optional<Field> inputs = field.find("in_place"))
      read(*inputs, tensor.inPlace.emplace());
    if (std::optional<Field> whole = field.find("whole"))
      tensor.whole = whole->boolean();
    if (std::optional<Field> byValue = field.find("by_value"))
      tensor.byValue = byValue->boolean();
  }

  void read(const Field &field, Parameter &parameter) const {
    std::string_view kind = kParameterNames[field["kind"].choice(kParameterNames)];
    if (kind == "tensor_map") {
      auto &map = parameter.emplace<TensorMapParameter>();
      read(field["tensor"], map.tensor);
      read(field["axes"], map.axes);
      read(field["box"], map.box);
      read(field["swizzle"], map.swizzle);
      if (std::optional<Field> trim = field.find("trim"))
        read(*trim, map.trim.emplace());
      if (std::optional<Field> strided = field.find("strided")) {
        read((*strided)["axis"], map.strided.emplace().axis);
        read((*strided)["step"], map.strided->step);
        read((*strided)["first"], map.strided->first);
      }
    } else if (kind == "scalar") {
      read(field["tensor"], parameter.emplace<ScalarParameter>().tensor);
    } else if (kind == "address") {
      read(field["tensor"], parameter.emplace<AddressParameter>().tensor);
    } else if (kind == "stride") {
      auto &stride = parameter.emplace<StrideParameter>();
      read(field["tensor"], stride.tensor);
      read(field["axis"], stride.axis);
    } else {
      read(field["value"], parameter.emplace<ValueParameter>().value);
    }
  }

  void read(const Field &field, Launch &launch) const {
    launch.function = field["function"].string();
    read(field["work"], launch.work);
    read(field["waves"], launch.waves);
    read(field["threads"], launch.threads);
    read(field["cluster"], launch.cluster);
    read(field["shared_bytes"], launch.sharedBytes);
    read(field["occupancy"], launch.occupancy);
    launch.dependent = field["dependent"].boolean();
    read(field["parameters"], launch.parameters);
  }

  void read(const Field &field, Variant &variant) const {
    if (std::optional<Field> when = field.find("when"))
      read(*when, variant.when.emplace());
    variant.schedule = field["schedule"].string();
    read(field["workspace"], variant.workspace);
    read(field["launches"], variant.launches);
  }

  std::vector<std::string_view> sizeNames;
};

} // namespace

std::string printManifest(const Manifest &manifest) { return printJson(Writer(manifest).write()); }

Manifest parseManifest(std::string_view text) {
  Json json = parseJson(text);
  Manifest manifest = Reader().read(Field(json));
  verifyManifest(manifest);
  return manifest;
}

} // namespace octile::runtime
