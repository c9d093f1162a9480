#include "tools/fit/gather/Racetrack.h"

#include "runtime/Layout.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numeric>

namespace octile::fit {

namespace {

/// Long enough that the start of a graph is a small part of it.
constexpr double kSampleMicroseconds = 1000;
/// Capturing a call costs the host more than a short one costs the GPU.
constexpr double kMostCalls = 128;
constexpr double kRotationBytes = 600e6;
constexpr size_t kRounds = 3;
/// A call that takes longer draws enough power to lower the clocks, which then need time to settle.
constexpr double kHeavyMicroseconds = 20;
constexpr double kSettlingMicroseconds = 60'000;

/// It only sizes the samples, and is not the cost model's, so that a refit does not change them.
double roughMicroseconds(const Shape &shape) {
  return 3 + std::max(shape.multiplies() / 6e8, shape.bytes() / 3.5e6);
}

} // namespace

/// The median microseconds of each graph. A round runs them in a shuffled order and then in its
/// mirror image, so a steady drift of the clocks weighs on each alike.
std::vector<double> Racetrack::takeTurns(std::span<const cli::Owned<Graph>> graphs,
                                         size_t warmUps) {
  std::vector<size_t> order(graphs.size());
  std::iota(order.begin(), order.end(), 0);
  std::vector<size_t> turns;
  for (size_t turn = 0; turn < warmUps; ++turn)
    turns.push_back(turn % graphs.size());
  for (size_t round = 0; round < kRounds; ++round) {
    std::ranges::shuffle(order, random);
    turns.insert(turns.end(), order.begin(), order.end());
    turns.insert(turns.end(), order.rbegin(), order.rend());
  }
  std::vector<Graph> replays;
  for (size_t turn : turns)
    replays.push_back(graphs[turn].get());
  std::vector<double> times = stopwatch.replay(replays);

  std::vector<std::array<double, kRounds>> samples(graphs.size());
  for (size_t turn = warmUps; turn < turns.size(); ++turn)
    samples[turns[turn]][(turn - warmUps) / (2 * graphs.size())] += times[turn] / 2;
  std::vector<double> medians;
  for (auto &rounds : samples) {
    std::ranges::sort(rounds);
    medians.push_back(rounds[kRounds / 2]);
  }
  return medians;
}

Race Racetrack::run(const Lineup &lineup) {
  const Shape &shape = lineup.shape;
  Race race = {shape, {}};
  if (lineup.kernels.empty())
    return race;
  double rough = roughMicroseconds(shape);
  double wanted = std::min(std::ceil(kSampleMicroseconds / rough), kMostCalls);
  auto copies = static_cast<int64_t>(std::min(std::ceil(kRotationBytes / shape.bytes()), wanted));
  int64_t calls = copies * std::llround(wanted / copies);
  Arguments arguments = arena.lend(shape, lineup.kernels.front()->kernel, copies, random);

  LaunchOptions options;
  options.device = cli::kGpu;
  options.stream = stopwatch.getStream();
  options.workspace = arena.workspace.at(0);
  options.workspace_bytes = arena.workspace.size;
  options.sizes = arguments.sizes.data();
  std::vector<cli::Owned<Graph>> graphs;
  for (const auto &compiled : lineup.kernels) {
    try {
      compiled->kernel.prepare(cli::kGpu);
      graphs.push_back(stopwatch.capture([&] {
        for (int64_t call = 0; call < calls; ++call)
          compiled->kernel.launch(arguments.copies[call % copies], options);
      }));
      race.timings.push_back({compiled->schedule, compiled->spilledBytes});
    } catch (const Error &error) {
      std::fprintf(stderr, "warning: %s does not launch with '%s': %s\n", shape.title().c_str(),
                   joinDirectives(compiled->schedule).c_str(), error.what());
    }
  }
  if (graphs.empty())
    return race;

  // A graph's first replay also uploads it, so each has at least one warm-up.
  size_t settling = rough > kHeavyMicroseconds ? kSettlingMicroseconds / (rough * calls) : 0;
  std::vector<double> times = takeTurns(graphs, std::max(graphs.size(), settling));
  for (size_t i = 0; i < times.size(); ++i)
    race.timings[i].microseconds = times[i] / calls;
  return race;
}

} // namespace octile::fit
