#include "tests/unit/kernels/Cases.h"

#include "runtime/Error.h"

#include <algorithm>

namespace octile::test {
namespace {

using runtime::concat;
using Lines = std::vector<std::string>;

constexpr int64_t kStep = 128;
/// About the multiply-adds of one tile's k-block, which is the least that an expert takes.
constexpr int64_t kLeastWork = 1 << 20;

/// Any of them may be illegal, alone or together.
Lines drawDirectives(Dice &dice, bool isMatmul) {
  Lines lines;
  auto maybe = [&](int64_t odds, const auto &...words) {
    if (dice.oneIn(odds))
      lines.push_back(concat(words...));
  };
  const char *axis = dice.pick({" m ", " n "});
  maybe(3, "order", axis, dice.pick({0, 1, 2, 3, 8}));
  maybe(8, "occupancy ", dice.pick({1, 2}));
  if (!isMatmul) {
    int rows = dice.pick({1, 4, 16, 32, 64, 128});
    maybe(2, "tile m ", rows, ", n ", dice.pick({32, 64, 128, 256, 512, 1024}));
    maybe(2, "warps ", dice.pick({1, 2, 4, 8, 16}));
    maybe(2, "waves ", dice.pick({1, 2, 100}));
    return lines;
  }

  bool swap = dice.oneIn(4);
  int rows = dice.pick({64, 64, 128, 128, 128, 192, 256});
  int columns = dice.pick({8, 16, 24, 32, 56, 64, 96, 112, 128, 128, 128, 160, 224, 256, 256});
  if (!dice.oneIn(8)) {
    maybe(1, "tile m ", swap ? columns : rows, ", n ", swap ? rows : columns);
    maybe(1, "swap ", swap ? "on" : "off");
    maybe(4, "chunk ", columns / dice.pick({1, 2, 2, 4}));
  }
  maybe(3, "consumers ", dice.between(1, 3));
  maybe(1, "stages ", dice.pick({2, 2, 3, 3, 4, 5, 8}));
  maybe(3, "promote ", dice.pick({"every 32", "every 64", "every 256", "never", "never"}));
  maybe(2, "partials ", dice.between(1, 2));
  maybe(2, "unroll ", dice.pick({1, 1, 2, 3, 4}));
  axis = dice.pick({" m ", " n "});
  if (dice.oneIn(2))
    maybe(1, "cluster", axis, dice.pick({1, 2, 2, 2, 4}));
  else
    maybe(1, "split ", dice.pick({1, 1, 1, 2, 2, 3, 4, 8}));
  maybe(3, "stream on");
  maybe(3, "skip ", dice.pick({"on", "on", "off"}));
  maybe(3, "preload ", dice.pick({"on", "on", "off"}));
  maybe(2, "loaders ", dice.between(1, 2));
  maybe(3, "prefetch ", dice.pick({0, 1, 4}));
  maybe(2, "async ", dice.pick({"on", "off"}));
  maybe(2, "staged ", dice.pick({"on", "off"}));
  return lines;
}

/// Drops each directive that the compiler refuses. Any other refusal is a failure.
Build compile(Recipe recipe) {
  while (true) {
    Build build(recipe);
    std::optional<size_t> refused;
    try {
      refused = build.refusedDirective();
    } catch (const std::exception &error) {
      throw std::runtime_error(recipe.str() + error.what());
    }
    if (!refused)
      return build;
    recipe.directives.erase(recipe.directives.begin() + static_cast<int64_t>(*refused));
  }
}

/// The number after `word` in the words of a directive.
int64_t numberIn(const std::string &words, const std::string &word = "") {
  size_t at = words.find(word);
  return words.empty() || at == std::string::npos ? 1 : std::stoll(words.substr(at + word.size()));
}

/// Fixes the columns at a few more than some whole tiles, and has those tiles share the rest.
void spreadRemainder(Dice &dice, Build &build, Recipe &recipe) {
  std::string tile = build.directives()["tile"];
  int64_t tiles = dice.between(1, 4);
  int64_t spread = dice.pick({8, 8, 16, 32});
  recipe.fixed["N"] = tiles * numberIn(tile, "n ") + dice.between(1, tiles * spread);
  recipe.directives.push_back(concat("spread ", spread));
}

class SizeDrawer {
public:
  SizeDrawer(Dice &dice, Build &build, int64_t work, std::set<std::string> &features)
      : dice(dice), schedule(build.directives()), fixed(build.recipe().fixed), work(work),
        features(features) {
    for (const runtime::Size &size : build.manifest().sizes)
      names.insert(size.name);
  }

  Sizes draw() {
    Sizes sizes = fixed;
    if (names.contains("E"))
      sizes.try_emplace("E", std::min<int64_t>(dice.pick({1, 2, 3, 5, 8, 37}), work / kLeastWork));
    if (names.contains("K"))
      sizes.try_emplace("K", depth());
    // Without a sum, a point costs about as much as 256 multiply-adds.
    int64_t points = work / (names.contains("K") ? std::max<int64_t>(sizes["K"], 256) : 256) /
                     (names.contains("E") ? (sizes["E"] + 1) / 2 : 1);
    bool rowsFirst = dice.oneIn(2);
    for (std::string name : {rowsFirst ? "M" : "N", rowsFirst ? "N" : "M"}) {
      sizes.try_emplace(name, extent(name == "M" ? "m " : "n ", points));
      points /= std::max<int64_t>(sizes[name], 32);
    }
    note(sizes);
    return sizes;
  }

private:
  /// Fills some units, the last one whole or in part.
  int64_t cover(int64_t count, int64_t unit) {
    int64_t spare = dice.between(0, unit - 1);
    return count == 0 ? 0 : count * unit - dice.pick({int64_t{0}, spare, spare / 16 * 16});
  }

  int64_t depth() {
    int64_t stages = numberIn(schedule["stages"]);
    int64_t any = dice.between(0, 12);
    return cover(dice.pick({int64_t{1}, stages - 1, stages + 1, 2 * stages + 1, any}), kStep);
  }

  int64_t extent(const std::string &index, int64_t most) {
    int64_t tile = numberIn(schedule["tile"], index);
    int64_t tiles = dice.oneIn(40) ? 0 : dice.pick({1, 1, 2, 3, 3, 4, 5, 7});
    // Narrow tiles must still reach a second scale block.
    if (tile < 64 && dice.oneIn(2))
      tiles *= 64 / tile + 1;
    return cover(std::min(tiles, std::max<int64_t>(most / tile, 1)), tile);
  }

  void note(Sizes sizes) {
    if (!names.contains("K") || sizes["M"] * sizes["N"] == 0)
      return;
    int64_t stages = numberIn(schedule["stages"]);
    int64_t steps = (sizes["K"] + kStep - 1) / kStep;
    for (auto [name, count] : {std::pair("1 step", int64_t{1}),
                               {"stages - 1 steps", stages - 1},
                               {"stages + 1 steps", stages + 1},
                               {"2 * stages + 1 steps", 2 * stages + 1}})
      if (steps == count)
        features.insert(name);
    for (auto [index, size] : {std::pair("m ", "M"), {"n ", "N"}}) {
      int64_t tile = numberIn(schedule["tile"], index);
      if (numberIn(schedule["cluster"], index) > 1 && (sizes[size] + tile - 1) / tile % 2 == 1)
        features.insert("odd tiles under a cluster");
    }
  }

  Dice &dice;
  std::map<std::string, std::string> schedule;
  Sizes fixed;
  std::set<std::string> names;
  int64_t work;
  std::set<std::string> &features;
};

} // namespace

Cases drawCases(Dice &dice, int count, int64_t work, Operands operands, const char *target) {
  Program program = drawProgram(dice, operands);
  Recipe recipe{program.source, "drawn", drawDirectives(dice, program.isMatmul)};
  if (operands == Operands::Any)
    recipe.directives.emplace_back(dice.oneIn(6) ? "fuse off" : "fuse on");
  recipe.target = target;
  recipe.dependentLaunch = !dice.oneIn(4);
  Cases cases{compile(recipe), {}, {}};

  // Sizes follow from the schedule, so a kernel with fixed ones is compiled twice.
  if (dice.oneIn(2)) {
    recipe = cases.build.recipe();
    std::set<std::string> unused;
    for (const auto &[name, value] : SizeDrawer(dice, cases.build, work, unused).draw())
      if (name == "M" ? dice.oneIn(4) : !dice.oneIn(4))
        recipe.fixed[name] = value;
    if (program.isMatmul && dice.oneIn(2))
      recipe.directives.emplace_back("overlap on");
    if (program.isMatmul && dice.oneIn(2))
      spreadRemainder(dice, cases.build, recipe);
    cases.build = compile(recipe);
  }

  SizeDrawer drawer(dice, cases.build, work, cases.features);
  std::generate_n(std::back_inserter(cases.sizes), count, [&] { return drawer.draw(); });
  for (const char *word : {"pick_m", "pick_n", "used", "qa[", "bf16(", "gain_", "low["})
    if (program.source.find(word) != std::string::npos)
      cases.features.insert(word);
  for (const std::string &line : cases.build.recipe().directives) {
    cases.features.insert(line);
    cases.features.insert(line.substr(0, line.find(' ')));
  }
  return cases;
}

} // namespace octile::test
