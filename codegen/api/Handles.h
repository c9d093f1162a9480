// What the C API's handles hold. A compilation keeps alive what it hands out, and lets no fault
// cross into the caller.

#pragma once

#include "codegen/api/Compilation.h"
#include "codegen/api/HostRun.h"
#include "codegen/api/Recovery.h"
#include "octile/compiler.h"
#include "runtime/ManifestJson.h"

#include <set>

struct octile_options : octile::codegen::Settings {
  /// The settings, with the target's own figures for those that were not given.
  octile::codegen::Settings resolve() const;

  /// It comes before the device's, whichever of the two is set first.
  std::optional<std::string> chosenTarget;
  std::optional<int64_t> smCount;
  std::optional<int64_t> bandwidth;
};

struct octile_compilation {
  explicit octile_compilation(octile::codegen::Job job) {
    guard([&] {
      state = std::make_unique<octile::codegen::Compilation>(std::move(job), diagnostics);
    });
  }

  /// Returns `step(compilation)`, or a zero of its type after a fault in the compiler.
  template <typename Step>
  auto run(Step step) {
    decltype(step(*state)) result{};
    if (state)
      guard([&] { result = step(*state); });
    return result;
  }

  void guard(llvm::function_ref<void()> work) {
    if (std::optional<std::string> fault = octile::codegen::runRecovering(work)) {
      diagnostics += "error: internal fault in Octile (" + *fault + "); please report it\n";
      // A fault leaves the state half changed, so it is leaked: even destroying it could crash.
      std::ignore = state.release();
    }
  }

  const std::string *keep(std::string text) { return &*texts.insert(std::move(text)).first; }

  const char *const *keep(const std::vector<std::string> &items) {
    std::vector<const char *> list;
    list.reserve(items.size() + 1);
    for (const std::string &item : items)
      list.push_back(keep(item)->c_str());
    list.push_back(nullptr);
    return lists.insert(std::move(list)).first->data();
  }

  const char *keep(const octile::runtime::Manifest *manifest) {
    return manifest ? keep(octile::runtime::printManifest(*manifest))->c_str() : nullptr;
  }

  octile::codegen::HostCall hostCall(const octile_tensor *tensors, size_t count) const {
    return {{tensors, count}, sizes.empty() ? nullptr : sizes.data()};
  }

  std::string diagnostics;
  std::unique_ptr<octile::codegen::Compilation> state;
  std::function<bool(double)> progress;
  /// Of runs on the CPU: empty, or with room for any manifest's.
  std::vector<int64_t> sizes;

private:
  // These are sets, so that asking for the same string again takes no more memory.
  std::set<std::string> texts;
  std::set<std::vector<const char *>> lists;
};

namespace octile::codegen {

inline std::string orEmpty(const char *text) { return text ? text : ""; }

} // namespace octile::codegen
