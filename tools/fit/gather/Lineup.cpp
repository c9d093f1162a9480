#include "tools/fit/gather/Lineup.h"

#include <algorithm>
#include <cstdio>

namespace octile::fit {

namespace {

constexpr size_t kMostBorrowed = 10;

enum class Pick : uint8_t {
  Best,
  /// The best of those that differ from the first in a drawn directive.
  Contrast,
  /// One of a log-uniform rank.
  Drawn,
};
constexpr std::array kPicks = {Pick::Best, Pick::Best,     Pick::Contrast,
                               Pick::Best, Pick::Contrast, Pick::Drawn};
constexpr std::array kContrasts = {"swap",      "split",    "stream",   "cluster",
                                   "occupancy", "partials", "consumers"};

std::vector<size_t> pickRanks(std::span<const Directives> ranking, size_t count, Random &random) {
  std::vector<size_t> picked;
  // A schedule has no directive for a feature that its target lacks.
  std::vector<const char *> contrasts;
  std::ranges::copy_if(kContrasts, std::back_inserter(contrasts),
                       [&](const char *name) { return ranking.front().contains(name); });
  auto pickFirst = [&](const auto &suits) {
    for (size_t rank = 0; rank < ranking.size(); ++rank)
      if (std::ranges::count(picked, rank) == 0 && suits(rank))
        return picked.push_back(rank);
  };
  for (size_t turn = 0; turn < count; ++turn) {
    switch (kPicks[turn % kPicks.size()]) {
    case Pick::Best:
      pickFirst([](size_t) { return true; });
      break;
    case Pick::Contrast:
      pickFirst([&, name = contrasts[random() % contrasts.size()]](size_t rank) {
        return ranking[rank].at(name) != ranking.front().at(name);
      });
      break;
    case Pick::Drawn:
      pickFirst([least = drawLogUniform(1, ranking.size(), random)](size_t rank) {
        return rank >= least;
      });
      break;
    }
  }
  return picked;
}

/// All that a token count decides of a layer's code: the launches, whether the tokens or the
/// weights are the operand to prefetch, and the schedule.
using CodeKey = std::tuple<size_t, bool, Directives>;

CodeKey keyOf(const Shape &shape, const Survey &survey, size_t rank) {
  int64_t rows = shape.family->grouping == Grouping::Padded ? shape.tokenExtent() : shape.tokens;
  return {survey.launches, !shape.family->sumsTokens && rows > shape.n, survey.ranking[rank]};
}

/// Null if it fails.
std::shared_ptr<const Compiled> tryCompiling(const Shape &shape, const Card &card,
                                             const Directives &schedule) {
  try {
    return std::make_shared<Compiled>(compile(shape, card, schedule));
  } catch (const Error &error) {
    std::fprintf(stderr, "warning: %s does not compile with '%s':\n%s\n", shape.title().c_str(),
                 joinDirectives(schedule).c_str(), error.what());
    return nullptr;
  }
}

} // namespace

std::vector<Lineup> lineUp(std::span<const Shape> shapes, const Card &card, size_t picks,
                           Random &random, Workers &workers) {
  std::vector<std::future<Survey>> pending;
  for (const Shape &shape : shapes)
    pending.push_back(workers.submit([=] { return survey(shape, card); }));
  std::vector<Survey> surveys;
  for (std::future<Survey> &result : pending)
    surveys.push_back(result.get());

  // They are all queued at once, so that the layers finish one after another.
  std::vector<std::vector<size_t>> picked;
  std::map<CodeKey, std::shared_future<std::shared_ptr<const Compiled>>> kernels;
  for (size_t i = 0; i < shapes.size(); ++i) {
    const Survey &found = surveys[i];
    for (size_t rank : picked.emplace_back(pickRanks(found.ranking, picks, random)))
      if (auto &kernel = kernels[keyOf(shapes[i], found, rank)]; !kernel.valid())
        kernel = workers.submit([card, shape = shapes[i], schedule = found.ranking[rank]] {
          return tryCompiling(shape, card, schedule);
        });
  }

  std::vector<Lineup> lineups;
  for (size_t i = 0; i < shapes.size(); ++i) {
    Lineup &lineup = lineups.emplace_back(Lineup{shapes[i], {}});
    size_t borrowed = 0;
    for (size_t rank = 0; rank < surveys[i].ranking.size(); ++rank) {
      auto kernel = kernels.find(keyOf(shapes[i], surveys[i], rank));
      if (kernel != kernels.end() && kernel->second.get() &&
          (std::ranges::count(picked[i], rank) != 0 || borrowed++ < kMostBorrowed))
        lineup.kernels.push_back(kernel->second.get());
    }
  }
  return lineups;
}

} // namespace octile::fit
