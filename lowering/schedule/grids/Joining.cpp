#include "lowering/schedule/grids/Joining.h"

#include "lowering/support/Expressions.h"

using namespace mlir;

namespace octile::lowering {
namespace {

constexpr double kFewWaves = 2;

/// Whether `writer` may change memory that `other` touches. An output may be an input's memory.
bool disturbs(alg::LaunchOp writer, alg::LaunchOp other) {
  return llvm::any_of(writer.getOps<alg::StoreOp>(), [&](alg::StoreOp store) {
    ArrayAttr inputs = alg::declarationOf(store.getTensor()).getInPlaceAttr();
    auto meets = [&](auto access) {
      return access.getTensor() == store.getTensor() ||
             (inputs &&
              llvm::is_contained(inputs, alg::declarationOf(access.getTensor()).getNameAttr()));
    };
    return llvm::any_of(other.getOps<alg::LoadOp>(), meets) ||
           llvm::any_of(other.getOps<alg::StoreOp>(), meets);
  });
}

/// A persistent grid keeps all its CTAs to the end, so it has none to share.
bool canJoin(const PlannedLaunch &lhs, const PlannedLaunch &rhs) {
  return !lhs.problem.isMatmul() && !rhs.problem.isMatmul() && lhs.candidate.schedule.waves > 1 &&
         lhs.candidate.schedule.waves == rhs.candidate.schedule.waves &&
         !disturbs(lhs.problem.launch, rhs.problem.launch) &&
         !disturbs(rhs.problem.launch, lhs.problem.launch);
}

/// The best schedule of each part with that many warps and at least that occupancy, or none if a
/// part has none. The times in their estimates add up to that of the whole grid.
std::vector<Candidate> planTogether(ArrayRef<PlannedLaunch> parts,
                                    ArrayRef<std::vector<Candidate>> rankings, int64_t warps,
                                    int64_t least, const Options &options) {
  std::vector<Candidate> chosen;
  int64_t occupancy = INT64_MAX;
  for (auto [part, ranked] : llvm::zip_equal(parts, rankings)) {
    auto best = llvm::find_if(ranked, [&](const Candidate &it) {
      return it.schedule.warps == warps && it.schedule.occupancy >= least;
    });
    // Another tile would reorder a sum, for reasons that lie in the other parts.
    if (best == ranked.end() ||
        (best != ranked.begin() && ignoresHints(part.problem.launch, options)))
      return {};
    occupancy = std::min(occupancy, chosen.emplace_back(*best).schedule.occupancy);
  }

  double longest = 0;
  double shared = 0;
  double apart = 0;
  for (auto [part, ranked, candidate] : llvm::zip_equal(parts, rankings, chosen)) {
    candidate.schedule.occupancy = occupancy;
    // Many waves of loads would lose more by other CTAs than a launch costs.
    const Candidate &best = ranked.front();
    if (!part.problem.isPairwise && best.estimate.waves > kFewWaves &&
        (warps != best.schedule.warps || occupancy != best.schedule.occupancy))
      return {};
    Estimate &own = candidate.estimate = estimate(part.problem, candidate.schedule, options);
    apart += own.time;
    longest = std::max(longest, own.time - kStreamLatency);
    shared += (own.time - kStreamLatency) * std::min(1.0, own.tiles / real(options.smCount));
  }
  for (Candidate &candidate : chosen)
    candidate.estimate.time *= (kStreamLatency + std::max(longest, shared)) / apart;
  return chosen;
}

/// Replans `parts` as one grid, if that is quicker than their present plans.
bool tryJoining(MutableArrayRef<PlannedLaunch> parts, ArrayRef<std::vector<Candidate>> rankings,
                const Options &options) {
  if (!llvm::all_of(parts.drop_back(),
                    [&](const PlannedLaunch &part) { return canJoin(part, parts.back()); }))
    return false;
  llvm::SmallSetVector<std::pair<int64_t, int64_t>, 8> choices;
  for (const std::vector<Candidate> &ranked : rankings)
    for (int64_t least : {int64_t{1}, ranked.front().schedule.occupancy})
      choices.insert({ranked.front().schedule.warps, least});
  for (auto [warps, least] : choices) {
    std::vector<Candidate> chosen = planTogether(parts, rankings, warps, least, options);
    double time = 0;
    for (const Candidate &candidate : chosen)
      time += candidate.estimate.time;
    if (chosen.empty() || time >= totalMicroseconds(parts))
      continue;
    for (auto [part, candidate] : llvm::zip_equal(parts, chosen))
      part.candidate = candidate;
    parts.back().isJoined = true;
  }
  return parts.back().isJoined;
}

} // namespace

void joinLaunches(MutableArrayRef<PlannedLaunch> plan, ArrayRef<std::vector<Candidate>> rankings,
                  const Options &options) {
  for (size_t first = 0, last = 1; last < plan.size(); ++last)
    if (size_t count = last + 1 - first;
        !tryJoining(plan.slice(first, count), rankings.slice(first, count), options))
      first = last;
}

} // namespace octile::lowering
