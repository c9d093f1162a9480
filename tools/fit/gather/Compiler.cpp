#include "tools/fit/gather/Compiler.h"

#include "octile/compiler.h"
#include "runtime/Error.h"
#include "runtime/ManifestJson.h"

namespace octile::fit {

namespace {

/// Schedules that rank lower are too slow to be worth the GPU's time.
constexpr size_t kRanked = 400;

using Compilation = std::unique_ptr<octile_compilation, decltype(&octile_compilation_destroy)>;

Compilation start(const octile_options *options) {
  return {octile_compilation_create(kSpec.data(), kSpec.size(), "<families>", options),
          octile_compilation_destroy};
}

Compilation start(const Shape &shape, const Card &card, const Directives &schedule) {
  std::unique_ptr<octile_options, decltype(&octile_options_destroy)> options(
      octile_options_create(), octile_options_destroy);
  octile_options_set_kernel(options.get(), std::string(shape.family->kernel).c_str());
  for (const auto &[name, value] : shape.fixedSizes())
    octile_options_set_size(options.get(), name.c_str(), value);
  for (const auto &[name, value] : shape.hints())
    octile_options_set_hint(options.get(), name.c_str(), value);
  octile_options_set_target(options.get(), card.target.c_str());
  octile_options_set_sm_count(options.get(), card.smCount);
  octile_options_set_bandwidth(options.get(), card.bandwidth());
  if (!schedule.empty())
    octile_options_set_schedule(options.get(), joinDirectives(schedule).c_str());
  return start(options.get());
}

template <typename Result>
Result require(const Compilation &compilation, Result result) {
  if (!result)
    runtime::fail(OCTILE_BAD_SPEC, octile_compilation_diagnostics(compilation.get()));
  return result;
}

const char *manifestOf(const Compilation &compilation) {
  return require(compilation, octile_compilation_manifest(compilation.get()));
}

} // namespace

Survey survey(const Shape &shape, const Card &card) {
  Survey result;
  Compilation open = start(shape, card, {});
  for (const auto *next = require(open, octile_compilation_candidates(open.get(), kRanked)); *next;
       ++next)
    result.ranking.push_back(splitDirectives(*next));
  require(open, !result.ranking.empty());

  Compilation decided = start(shape, card, result.ranking.front());
  result.launches = runtime::parseManifest(manifestOf(decided)).variants.back().launches.size();
  return result;
}

Compiled compile(const Shape &shape, const Card &card, const Directives &schedule) {
  Compilation compilation = start(shape, card, schedule);
  auto emit = [&](octile_stage stage) {
    size_t size = 0;
    const char *code =
        require(compilation, octile_compilation_emit(compilation.get(), stage, &size));
    return std::string(code, size);
  };
  return {schedule,
          Kernel::create(manifestOf(compilation), emit(OCTILE_STAGE_PTX), emit(OCTILE_STAGE_CUBIN)),
          octile_compilation_statistic(compilation.get(), OCTILE_STATISTIC_SPILL_BYTES)};
}

void requirePtxas() {
  if (!octile_compilation_ptxas(start(nullptr).get()))
    runtime::fail(OCTILE_INVALID_ARGUMENT, "gathering needs ptxas from CUDA 12.8 or later; put it "
                                           "in PATH, or name it in OCTILE_PTXAS");
}

} // namespace octile::fit
