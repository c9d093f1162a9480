#include "lowering/schedule/Features.h"

namespace octile::lowering {

static constexpr Feature kFeatures[] = {
    {&Schedule::cluster, 1, &Target::hasClusters, "clusters"},
    {&Schedule::split, 1, &Target::hasClusters, "clusters",
     "'stream on' shares a sum among CTAs without them"},
    {&Schedule::partials, 1, &Target::hasWgmma, "WGMMA"},
    {&Schedule::overlap, 0, &Target::hasWgmma, "WGMMA"},
    {&Schedule::loaders, 1, &Target::hasTma, "TMA"},
    {&Schedule::staged, 0, &Target::hasTma, "TMA"},
    {&Schedule::spread, 0, &Target::hasTma, "TMA"},
    {&Schedule::preload, 0, &Target::hasTma, "TMA"},
    {&Schedule::prefetch, 0, &Target::hasDependentLaunch, "dependent launch"},
};

const Feature *findLacking(Field field, const Problem &problem, const Target &target) {
  // Without a matmul, `prefetch` is a plain instruction, and none of the others applies.
  if (!problem.isMatmul())
    return nullptr;
  for (const Feature &feature : kFeatures)
    if (feature.field == field && !(target.*feature.isPresent))
      return &feature;
  return nullptr;
}

} // namespace octile::lowering
