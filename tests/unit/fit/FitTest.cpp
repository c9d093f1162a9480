// The fitter, on synthetic timings: those of the model itself under other constants.

#include "tools/fit/fitter/Fit.h"

#include "lowering/schedule/Directives.h"
#include "lowering/schedule/search/Search.h"
#include "runtime/Files.h"
#include "tools/fit/fitter/LeastSquares.h"
#include "tools/fit/fitter/Score.h"

#include <random>

#include <gtest/gtest.h>

namespace octile::fit {
namespace {

const Card kCard = {"Synthetic", 132, 3352};
const MatmulConstants &kPresent = constantsOf(CardKind::H100);

/// Races of every family, in which the present model's favourites meet some outsiders.
void synthesise(Dataset &data, const MatmulConstants &truth, double noise,
                const Card &card = kCard) {
  std::mt19937 random(1); // NOLINT(bugprone-random-generator-seed): the test must repeat.
  std::normal_distribution<double> gaussian;
  for (const Family &family : families()) {
    for (int64_t tokens = family.fewestTokens; tokens <= family.mostTokens; tokens *= 2) {
      int64_t experts = family.grouping == Grouping::None ? 1 : 8;
      auto drawSize = [&] { return static_cast<int64_t>(512 * (1 + random() % 16)); };
      Race race = {{&family, experts, drawSize(), drawSize(), tokens}, {}};
      Case model = data.analyse(card, race.shape);
      std::vector<lowering::Candidate> ranking =
          *lowering::rankSchedules(model.problems.front(), {}, model.options);
      for (size_t rank = 0; rank < ranking.size(); rank += 1 + rank / 2) {
        const lowering::Schedule &schedule = ranking[rank].schedule;
        std::string text =
            llvm::join(printDirectives(schedule, model.problems[schedule.swap]), "\n");
        race.timings.push_back(
            {splitDirectives(text), 0,
             model.predict({schedule}, truth) * std::exp(noise * gaussian(random))});
      }
      data.add(card, race);
    }
  }
}

const Constant *entryOf(double MatmulConstants::*member) {
  return &*std::ranges::find(table(), member, &Constant::member);
}

constexpr std::array kPerturbed = {
    &MatmulConstants::start,          &MatmulConstants::bandwidthShare,
    &MatmulConstants::stagedBytes,    &MatmulConstants::mmaLatency,
    &MatmulConstants::multiplyEnergy, &MatmulConstants::combineOverhead,
    &MatmulConstants::repeatLoss};

/// Each of kPerturbed moves by 40% of its range, to the side that has more room.
MatmulConstants perturbed() {
  MatmulConstants constants = kPresent;
  for (auto member : kPerturbed) {
    double least = entryOf(member)->least, most = entryOf(member)->most;
    constants.*member += (most - least) * (constants.*member < (least + most) / 2 ? 0.4 : -0.4);
  }
  return constants;
}

TEST(Fit, RecoversPerturbedConstants) {
  MatmulConstants truth = perturbed();
  Dataset data;
  synthesise(data, truth, 0);
  ASSERT_EQ(data.illegal, 0U);
  // This holds only if each schedule has been rebuilt as it was.
  ASSERT_LT(score(data.heldOut, truth).error, 1e-12);

  MatmulConstants found = fitConstants(data.fitted, {.pull = 1e-8, .without = {}});
  for (auto member : kPerturbed) {
    const Constant &constant = *entryOf(member);
    EXPECT_NEAR(found.*member, truth.*member, 0.01 * (constant.most - constant.least))
        << constant.name;
  }
}

TEST(Fit, PredictsHeldOutShapesAboutAsWellAsTheNoiseAllows) {
  MatmulConstants truth = perturbed();
  Dataset data;
  synthesise(data, truth, 0.02);
  Score floor = score(data.heldOut, truth);
  Score after = score(data.heldOut, fitConstants(data.fitted, {}));
  EXPECT_GT(score(data.heldOut, kPresent).error, 4 * floor.error);
  EXPECT_LT(after.error, 2 * floor.error);
  EXPECT_LT(after.regret, floor.regret + 0.01);
}

TEST(Fit, FindsThatAGeForceCardMultipliesAtHalfTheRate) {
  MatmulConstants truth = constantsOf(CardKind::Ada);
  truth.tensorShare = 0.5;
  Dataset data;
  synthesise(data, truth, 0.02, {"Synthetic", 128, 1008, "sm_89"});
  ASSERT_EQ(data.illegal, 0U);
  MatmulConstants found = fitConstants(data.fitted, {.without = {}, .kind = CardKind::Ada});
  EXPECT_NEAR(found.tensorShare, 0.5, 0.05);
  EXPECT_LT(score(data.heldOut, found).error, 2 * score(data.heldOut, truth).error);
}

TEST(Fit, MissesOnlyAPenaltyThatTheTimingsHave) {
  const Constant *present = entryOf(&MatmulConstants::repeatLoss), *absent = &table().back();
  MatmulConstants truth = kPresent;
  truth.*present->member = present->most;
  truth.*absent->member = 0;
  Dataset data;
  synthesise(data, truth, 0);
  auto errorWithout = [&](const Constant *penalty) {
    MatmulConstants found = fitConstants(data.fitted, {.pull = 0.001, .without = {penalty}});
    EXPECT_EQ(found.*penalty->member, 0);
    return score(data.heldOut, found).error;
  };
  EXPECT_GT(errorWithout(present), 0.01);
  EXPECT_LT(errorWithout(absent), 0.002);
}

TEST(Score, DividesThePicksTimeByTheBest) {
  Dataset data;
  Shape shape = {&findFamily("prefill"), 1, 4096, 4096, 4096};
  Directives good = {{"tile", "m 128, n 128"}}, poor = {{"tile", "m 64, n 8"}};
  data.add(kCard,
           {shape, {{good, 0, 150}, {poor, 0, 100}, {poor, 16, 50}, {{{"split", "9"}}, 0, 25}}});
  EXPECT_EQ(data.spilled, 1U);
  EXPECT_EQ(data.illegal, 1U);
  EXPECT_DOUBLE_EQ(score(isHeldOut(shape) ? data.heldOut : data.fitted, kPresent).regret, 1.5);
}

TEST(Dataset, HoldsOutAQuarterOfTheShapes) {
  int held = 0;
  for (int64_t tokens = 1; tokens <= 4000; ++tokens)
    held += isHeldOut({&findFamily("prefill"), 1, 4096, 7168, tokens}) ? 1 : 0;
  EXPECT_NEAR(held, 1000, 80);
}

TEST(LeastSquares, FollowsACurvedValleyAndStopsAtABound) {
  Vector found = minimise(
      [](const Vector &x) { return Vector{10 * (x[1] - x[0] * x[0]), 0.8 - x[0], x[2] + 1e-3}; },
      {0.1, 0.9, 0.5});
  EXPECT_NEAR(found[0], 0.8, 1e-3);
  EXPECT_NEAR(found[1], 0.64, 1e-3);
  EXPECT_EQ(found[2], 0);
}

TEST(Table, IsPrintedAsItIsWrittenAndKeepsToItsBounds) {
  std::filesystem::path path = OCTILE_SOURCE_DIR "/lowering/schedule/cost/MatmulConstants.def";
  for (CardKind kind : lowering::kCardKinds) {
    const MatmulConstants &present = constantsOf(kind);
    EXPECT_EQ(printTable(kind, present), runtime::readFile(path, 1 << 20));
    for (const Constant &constant : table()) {
      EXPECT_GE(present.*constant.member, constant.least) << constant.name;
      EXPECT_LE(present.*constant.member, constant.most) << constant.name;
    }
  }
}

} // namespace
} // namespace octile::fit
