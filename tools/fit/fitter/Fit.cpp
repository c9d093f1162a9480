// The loss is in the logarithm of time. Each case has a level, which is the mean error of its
// schedules, and each schedule a deviation from that. Only deviations change a ranking, so they
// weigh more, and most of all for the schedules that are or seem fastest.

#include "tools/fit/fitter/Fit.h"

#include "tools/fit/fitter/LeastSquares.h"

#include "llvm/Support/Parallel.h"

#include <cmath>

namespace octile::fit {

namespace {

/// The weight of a case's deviations together, against that of its level.
constexpr double kRankingWeight = 12;
/// A schedule that takes a tenth longer than the best one has about half its weight.
constexpr double kFocus = 8;
/// Larger errors count in proportion instead of squared, so a few wild timings cannot steer the
/// fit.
constexpr double kOutlier = 0.1;

/// The signed root of the pseudo-Huber loss.
double soften(double error) {
  return error * std::sqrt(2 / (1 + std::hypot(1.0, error / kOutlier)));
}

/// They add up to 1. Half goes by the timings and half by the predictions, since a slow schedule
/// that seems fast is the one that the search would pick.
Vector weigh(const Case &race, const MatmulConstants &guide) {
  Vector timed, predicted, weights;
  for (const Case::Entry &entry : race.entries) {
    timed.push_back(std::pow(entry.microseconds, -kFocus));
    predicted.push_back(std::pow(race.predict(entry, guide), -kFocus));
  }
  double allTimed = llvm::sum_of(timed), allPredicted = llvm::sum_of(predicted);
  for (auto [first, second] : llvm::zip_equal(timed, predicted))
    weights.push_back((first / allTimed + second / allPredicted) / 2);
  return weights;
}

/// A point has a coordinate for each free constant: its place between its bounds.
class Loss {
public:
  Loss(std::span<const Case> cases, const FitOptions &options, const MatmulConstants &guide)
      : cases(cases), pull(options.pull), held(constantsOf(options.kind)) {
    for (const Constant &constant : table()) {
      if (llvm::is_contained(options.without, &constant)) {
        held.*constant.member = 0;
        continue;
      }
      // Hopper's rate is known, and a fit could not tell it from the clock.
      if (constant.member == &MatmulConstants::tensorShare && options.kind != CardKind::Ada)
        continue;
      free.push_back(&constant);
      start.push_back((held.*constant.member - constant.least) / (constant.most - constant.least));
    }
    for (const Case &race : cases) {
      weights.push_back(weigh(race, guide));
      offsets.push_back(offsets.back() + race.entries.size() + 1);
    }
  }

  MatmulConstants constantsAt(const Vector &point) const {
    MatmulConstants constants = held;
    for (auto [constant, place] : llvm::zip_equal(free, point))
      constants.*constant->member = std::lerp(constant->least, constant->most, place);
    return constants;
  }

  Vector residuals(const Vector &point) const {
    MatmulConstants constants = constantsAt(point);
    Vector all(offsets.back());
    llvm::parallelFor(0, cases.size(), [&](size_t i) {
      compare(cases[i], weights[i], constants, &all[offsets[i]]);
    });
    for (auto [place, first] : llvm::zip_equal(point, start))
      all.push_back(std::sqrt(pull) * (place - first));
    return all;
  }

  Vector start;

private:
  /// Writes each entry's deviation, and then the level.
  static void compare(const Case &race, const Vector &weights, const MatmulConstants &constants,
                      double *residuals) {
    double level = 0;
    for (auto [i, entry] : llvm::enumerate(race.entries)) {
      residuals[i] = std::log(race.predict(entry, constants) / entry.microseconds);
      level += weights[i] * residuals[i];
    }
    for (auto [i, weight] : llvm::enumerate(weights))
      residuals[i] = std::sqrt(kRankingWeight * weight) * soften(residuals[i] - level);
    residuals[weights.size()] = soften(level);
  }

  std::span<const Case> cases;
  double pull;
  MatmulConstants held;
  std::vector<const Constant *> free;
  std::vector<Vector> weights;
  /// Where each case's residuals begin.
  std::vector<size_t> offsets = {0};
};

} // namespace

MatmulConstants fitConstants(std::span<const Case> cases, const FitOptions &options) {
  // The weights follow the predictions, which the first fit changes.
  MatmulConstants found = constantsOf(options.kind);
  for (int round = 0; round < 2; ++round) {
    Loss loss(cases, options, found);
    found = loss.constantsAt(
        minimise([&](const Vector &point) { return loss.residuals(point); }, loss.start));
  }
  return found;
}

} // namespace octile::fit
