#include "codegen/store/Tuning.h"

#include "runtime/Files.h"
#include "runtime/Json.h"
#include "runtime/Layout.h"
#include "runtime/Sizes.h"

#include <cmath>

#include <dirent.h>
#include <sys/file.h>

namespace octile::codegen {

using runtime::concat;
using runtime::Field;
using runtime::Json;

namespace {

constexpr std::string_view kFormat = "octile-tuning";
constexpr int kVersion = 1;
constexpr size_t kLargestFile = size_t{64} << 20;

std::map<std::string, int64_t> readValues(const Field &field) {
  if (!field.json.is_object())
    field.refuse("an object");
  std::map<std::string, int64_t> values;
  for (const auto &member : field.json.items())
    values[member.key()] = field[member.key()].integer(0, INT32_MAX);
  return values;
}

TuningEntry readEntry(const Field &field) {
  TuningEntry entry;
  entry.kernel = field["kernel"].string();
  for (const Field &format : field["formats"].elements())
    entry.formats.emplace_back(runtime::kFormatNames[format.choice(runtime::kFormatNames)]);
  if (std::optional<Field> shapes = field.find("shapes")) {
    for (const Field &shape : shapes->elements()) {
      entry.shapes.emplace_back();
      for (const Field &extent : shape.elements())
        entry.shapes.back().push_back(extent.integer());
    }
  }
  entry.sizes = readValues(field["sizes"]);
  if (std::optional<Field> hints = field.find("hints"))
    entry.hints = readValues(*hints);
  if (std::optional<Field> device = field.find("device"))
    entry.device = device->string();
  if (std::optional<Field> target = field.find("target"))
    entry.target = target->string();
  if (std::optional<Field> count = field.find("sm_count"))
    entry.smCount = count->integer();
  entry.batchInvariant = field["batch_invariant"].boolean();
  entry.schedule = field["schedule"].string();
  return entry;
}

Json writeEntry(const TuningEntry &entry) {
  return {{"kernel", entry.kernel},
          {"formats", entry.formats},
          {"shapes", entry.shapes},
          {"sizes", entry.sizes},
          {"hints", entry.hints},
          {"device", entry.device.empty() ? Json() : Json(entry.device)},
          {"target", entry.target},
          {"sm_count", entry.smCount},
          {"batch_invariant", entry.batchInvariant},
          {"schedule", entry.schedule},
          {"microseconds", std::round(entry.microseconds * 1000) / 1000}};
}

bool timedTheSame(const TuningEntry &old, const TuningEntry &now) {
  auto key = [](const TuningEntry &e) {
    return std::tie(e.kernel, e.formats, e.sizes, e.hints, e.device, e.target, e.smCount,
                    e.batchInvariant);
  };
  return key(old) == key(now) && (old.shapes.empty() || old.shapes == now.shapes);
}

struct Document {
  Json json = {{"format", kFormat}, {"version", kVersion}, {"entries", Json::array()}};
  std::vector<TuningEntry> entries;
};

Document readDocument(const std::string &path) {
  std::string text = runtime::readFile(path, kLargestFile);
  return runtime::naming(path, [&] {
    Document document{runtime::parseJson(text), {}};
    Field root(document.json);
    root.expectFormat(kFormat, kVersion);
    for (const Field &entry : root["entries"].elements())
      document.entries.push_back(readEntry(entry));
    return document;
  });
}

Document readOrStart(const std::string &path) {
  std::error_code missing;
  return std::filesystem::exists(path, missing) ? readDocument(path) : Document();
}

} // namespace

std::string TuningEntry::title() const {
  auto spell = [](const auto &size) { return concat(size.first, "=", size.second); };
  return concat("kernel '", kernel, "' (", runtime::join(sizes, ", ", spell), ")",
                device.empty() ? "" : " on ", device);
}

void describeKernel(const runtime::Manifest &signature, TuningEntry &entry) {
  std::vector<int64_t> values;
  for (const runtime::Size &size : signature.sizes)
    values.push_back(entry.sizes.at(size.name));
  std::vector<octile_tensor> none(signature.tensors.size(), kUndescribed);
  runtime::Sizes sizes(signature, none, values.data());
  entry.kernel = signature.kernel;
  entry.formats.clear();
  entry.shapes.clear();
  for (const runtime::Tensor &tensor : signature.tensors) {
    entry.formats.emplace_back(runtime::formatName(tensor.format));
    entry.shapes.emplace_back();
    for (const runtime::Expr &extent : tensor.shape)
      entry.shapes.back().push_back(sizes.evaluate(extent));
  }
}

TuningFile::TuningFile(const std::string &path)
    : path(path), entries(readDocument(path).entries), matched(entries.size()) {}

void TuningFile::markMatched(const TuningEntry &entry) {
  std::scoped_lock lock(mutex);
  matched[&entry - entries.data()] = true;
}

std::string TuningFile::describeUnmatched() const {
  std::scoped_lock lock(mutex);
  std::string text;
  for (size_t i = 0; i < entries.size(); ++i)
    if (!matched[i])
      text += concat(path, ": warning: the entry for ", entries[i].title(),
                     " matched no kernel compiled for ", entries[i].target, "\n");
  return text;
}

void requireTuningFile(const std::string &path) {
  runtime::requireWritable(path);
  readOrStart(path);
}

void addToTuningFile(const std::string &path, const TuningEntry &entry) {
  // Tuners on several GPUs may share a file. The lock is on its folder, as the file is replaced.
  std::error_code unresolved;
  std::filesystem::path real =
      std::filesystem::weakly_canonical(std::filesystem::absolute(path), unresolved);
  std::unique_ptr<DIR, int (*)(DIR *)> folder(opendir(real.parent_path().c_str()), closedir);
  if (folder)
    flock(dirfd(folder.get()), LOCK_EX);

  Document document = readOrStart(path);
  Json &entries = document.json["entries"];
  for (size_t i = document.entries.size(); i-- > 0;)
    if (timedTheSame(document.entries[i], entry))
      entries.erase(i);
  entries.push_back(writeEntry(entry));
  runtime::writeFile(path, runtime::printJson(document.json));
}

} // namespace octile::codegen
