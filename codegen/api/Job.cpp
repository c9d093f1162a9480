#include "codegen/api/Job.h"

#include "octile/compiler.h"

using octile::runtime::Json;

namespace octile::codegen {

template <typename Value>
static Json orNull(const std::optional<Value> &value) {
  return value ? Json(*value) : Json();
}

Json toJson(const Variants &variants) {
  Json json = {{"sweep", nullptr}, {"rungs", Json::array()}};
  if (const auto &sweep = variants.sweep)
    json["sweep"] = {sweep->name, sweep->isIndex, sweep->extent, sweep->shares};
  for (const auto &[ranges, schedule] : variants.rungs) {
    Json ends = Json::array();
    for (lowering::Range range : ranges)
      ends.push_back({range.first, range.last});
    json["rungs"].push_back({{"ranges", ends}, {"schedule", orNull(schedule)}});
  }
  return json;
}

Variants variantsFrom(const Json &json) {
  Variants variants{std::nullopt, {}};
  if (const Json &sweep = json["sweep"]; !sweep.is_null())
    variants.sweep = {sweep[0], sweep[1], sweep[2], sweep[3]};
  for (const Json &fields : json["rungs"]) {
    Variants::Rung &rung = variants.rungs.emplace_back();
    for (const Json &ends : fields["ranges"])
      rung.ranges.push_back({ends[0], ends[1]});
    if (!fields["schedule"].is_null())
      rung.schedule = fields["schedule"];
  }
  return variants;
}

Json cacheKey(const Job &job) {
  const Settings &settings = job.settings;
  const auto &[kernel, parameters, schedule, files] = settings.selection;
  const auto &[smCount, bandwidth, batchInvariant, dependentLaunch] = settings.lowering;
  return {{"compiler", octile_compiler_version()},
          {"spec", {job.source, job.fileName, orNull(files)}},
          {"selection", {kernel, parameters, orNull(schedule), settings.sizes, settings.hints}},
          {"target", {settings.target, smCount, bandwidth, batchInvariant, dependentLaunch}},
          {"variants", {settings.sweep, job.variants ? toJson(*job.variants) : Json()}},
          {"part", {orNull(job.only), job.spills}}};
}

} // namespace octile::codegen
