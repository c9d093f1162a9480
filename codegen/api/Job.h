// All that decides what the compiler makes.

#pragma once

#include "codegen/ptxas/Ptxas.h"
#include "codegen/store/Tuning.h"
#include "dsl/Frontend.h"
#include "lowering/schedule/variants/Sweep.h"
#include "runtime/Json.h"

namespace octile::codegen {

/// All that the user can choose.
struct Settings {
  dsl::Selection selection;
  dsl::NamedValues sizes;
  dsl::NamedValues hints;
  /// The size or the index to sweep, if any.
  std::string sweep;
  std::string target = "sm_90a";
  lowering::Options lowering;
  /// The name of the GPU, if one is known.
  std::string device;
  PtxasSearch ptxas;
  std::shared_ptr<TuningFile> tuning;
  bool cache = false;
};

/// What takes the place of the spec's default variant.
struct Variants {
  struct Rung {
    /// Empty without a sweep, and then this is the only rung.
    lowering::Ranges ranges;
    /// From a tuning file.
    std::optional<std::string> schedule = std::nullopt;
  };

  std::optional<lowering::Sweep> sweep = std::nullopt;
  std::vector<Rung> rungs = {Rung()};
};

struct Job {
  std::string source;
  std::string fileName;
  Settings settings;

  // What a compilation hands down to those that do a part of its work.

  /// They stand for the settings' sweep and tuning.
  std::optional<Variants> variants = std::nullopt;
  /// The one variant to compile.
  std::optional<size_t> only = std::nullopt;
  /// For each variant, what lowering::noteSpills takes.
  std::map<size_t, std::vector<int64_t>> spills = {};
};

runtime::Json toJson(const Variants &variants);
Variants variantsFrom(const runtime::Json &json);

/// What the cache knows a job by. Its settings must hold the imported files.
runtime::Json cacheKey(const Job &job);

} // namespace octile::codegen
