#include "codegen/api/Tuned.h"

#include "runtime/Layout.h"
#include "runtime/ManifestJson.h"

#include <set>

namespace octile::codegen {

using lowering::Range;
using lowering::Sweep;
using runtime::concat;
using Entries = std::vector<const TuningEntry *>;

namespace {

int64_t sweptValue(const TuningEntry &entry, const Sweep &sweep) {
  const auto &values = sweep.isIndex ? entry.hints : entry.sizes;
  if (values.contains(sweep.name))
    return values.at(sweep.name);
  return sweep.extent.empty() ? 0 : entry.sizes.at(sweep.extent) / sweep.shares;
}

class Matcher {
public:
  Matcher(Compilation &compilation, const std::optional<Sweep> &sweep)
      : compilation(compilation), settings(compilation.getSettings()),
        signature(*compilation.signature()), sweep(sweep) {}

  /// The entries to apply, so that a later one prevails.
  Entries run() {
    Entries entries;
    for (const TuningEntry &entry : settings.tuning->entries)
      if (isForThisKernel(entry) && hasTheseSizes(entry))
        entries.push_back(&entry);
    keepThisDevice(entries);
    llvm::erase_if(entries, [&](const TuningEntry *entry) { return !compiles(*entry); });
    llvm::stable_sort(entries, [&](const TuningEntry *lhs, const TuningEntry *rhs) {
      return (lhs->smCount == settings.lowering.smCount) <
             (rhs->smCount == settings.lowering.smCount);
    });
    return entries;
  }

private:
  void passOver(const TuningEntry &entry, const std::string &reason) {
    settings.tuning->markMatched(entry);
    compilation.warnOnce(concat(settings.tuning->path, ": warning: the entry for ", entry.title(),
                                " is not used, as ", reason));
  }

  bool isForThisKernel(const TuningEntry &entry) const {
    std::vector<std::string> formats;
    for (const runtime::Tensor &tensor : signature.tensors)
      formats.emplace_back(runtime::formatName(tensor.format));
    // An entry with no shapes has always served a kernel that takes its tensors in another order.
    bool hasFormats = entry.shapes.empty() ? std::ranges::is_permutation(entry.formats, formats)
                                           : entry.formats == formats;
    return entry.kernel == signature.kernel && entry.target == settings.target && hasFormats &&
           entry.batchInvariant == settings.lowering.batchInvariant;
  }

  bool hasTheseSizes(const TuningEntry &entry) {
    auto isGiven = [&](const runtime::Size &size) { return entry.sizes.contains(size.name); };
    if (entry.sizes.size() != signature.sizes.size() || !llvm::all_of(signature.sizes, isGiven)) {
      passOver(entry, "the kernel's sizes are " +
                          runtime::join(signature.sizes, ", ", &runtime::Size::name));
      return false;
    }
    for (const auto &[name, value] : settings.sizes)
      if (entry.sizes.at(name) != value)
        return false;
    for (const auto &[name, value] : settings.hints) {
      const auto &timed = entry.sizes.contains(name) ? entry.sizes : entry.hints;
      if (name != settings.sweep && timed.contains(name) && timed.at(name) != value)
        return false;
    }
    TuningEntry own = entry;
    describeKernel(signature, own);
    return entry.shapes.empty() || entry.shapes == own.shapes;
  }

  /// With no GPU in sight, the file's one GPU is taken to be the one that is meant.
  void keepThisDevice(Entries &entries) {
    std::set<std::string> devices;
    for (const TuningEntry *entry : entries)
      if (!entry->device.empty())
        devices.insert(entry->device);
    if (settings.device.empty() && devices.size() == 1)
      return;
    llvm::erase_if(entries, [&](const TuningEntry *entry) {
      if (entry->device.empty() || entry->device == settings.device)
        return false;
      if (settings.device.empty())
        passOver(*entry, "the file has entries for several GPUs, and none is named");
      else if (!devices.contains(settings.device))
        passOver(*entry, "this GPU is " + settings.device);
      // A file that serves several kinds of GPU is in order.
      settings.tuning->markMatched(*entry);
      return true;
    });
  }

  bool compiles(const TuningEntry &entry) {
    settings.tuning->markMatched(entry);
    Job job = compilation.standalone();
    job.settings.selection.schedule = entry.schedule;
    job.variants.emplace();
    // The launches that its directives speak of depend on the value.
    if (sweep) {
      job.settings.hints[sweep->name] = sweptValue(entry, *sweep);
      if (!sweep->extent.empty())
        job.settings.hints[sweep->extent] = entry.sizes.at(sweep->extent);
    }
    std::string diagnostics;
    Compilation trial(std::move(job), diagnostics);
    if (!trial.manifestText())
      passOver(entry, "its schedule does not suit the kernel:\n" +
                          llvm::StringRef(diagnostics).rtrim().str());
    else if (sweep && runtime::parseManifest(*trial.manifestText()).variants.size() > 1)
      passOver(entry, "its schedule has a 'when', and a variant of a ladder has its own");
    else
      return true;
    return false;
  }

  Compilation &compilation;
  const Settings &settings;
  const runtime::Manifest &signature;
  const std::optional<Sweep> &sweep;
};

/// A schedule that was timed at one value suits those just under it, which have no more tiles. So
/// it takes over the range that holds the value, up to the end of the value's cell, unless the
/// `next` value that was timed lies there too.
void carve(Variants &variants, int64_t value, int64_t next, const std::string &schedule) {
  const auto *cell =
      llvm::find_if(variants.sweep->cells(), [&](Range range) { return range.holds(value); });
  int64_t end = cell == variants.sweep->cells().end() ? INT32_MAX : cell->last;
  if (next <= end)
    end = value;
  for (Variants::Rung &rung : variants.rungs) {
    auto range = llvm::find_if(rung.ranges, [&](Range range) { return range.holds(value); });
    if (range == rung.ranges.end())
      continue;
    Range taken = {range->first, end};
    if (end < range->last)
      range->first = end + 1;
    else
      rung.ranges.erase(range);
    variants.rungs.push_back({{taken}, schedule});
    break;
  }
  std::erase_if(variants.rungs, [](const Variants::Rung &rung) { return rung.ranges.empty(); });
  std::ranges::sort(variants.rungs, {},
                    [](const Variants::Rung &rung) { return rung.ranges.front().first; });
}

} // namespace

void applyTuning(Compilation &compilation, Variants &variants) {
  Entries entries = Matcher(compilation, variants.sweep).run();
  if (!variants.sweep) {
    if (!entries.empty())
      variants.rungs.front().schedule = entries.back()->schedule;
    return;
  }
  std::map<int64_t, const TuningEntry *> byValue;
  for (const TuningEntry *entry : entries)
    byValue[sweptValue(*entry, *variants.sweep)] = entry;
  for (auto [value, entry] : byValue) {
    auto next = byValue.upper_bound(value);
    carve(variants, value, next == byValue.end() ? INT64_MAX : next->first, entry->schedule);
  }
}

TuningEntry describeRun(const Settings &settings, const runtime::Manifest &signature,
                        llvm::ArrayRef<int64_t> sizes) {
  TuningEntry entry;
  entry.hints = settings.hints;
  for (auto [size, value] : llvm::zip_equal(signature.sizes, sizes)) {
    entry.sizes[size.name] = value;
    entry.hints.erase(size.name);
  }
  describeKernel(signature, entry);
  entry.device = settings.device;
  entry.target = settings.target;
  entry.smCount = settings.lowering.smCount;
  entry.batchInvariant = settings.lowering.batchInvariant;
  return entry;
}

} // namespace octile::codegen
