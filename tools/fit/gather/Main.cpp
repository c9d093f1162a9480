// octile-gather: times layer after layer on the GPU, while the other cores compile the next ones.

#include "runtime/Error.h"
#include "runtime/Files.h"
#include "tools/fit/gather/Options.h"
#include "tools/fit/gather/Racetrack.h"

#include <algorithm>
#include <csignal>
#include <cstdio>

#include <unistd.h>

namespace octile::fit {
namespace {

using Clock = std::chrono::steady_clock;

/// No race takes nearly so long, unless a kernel hangs.
constexpr unsigned kPatienceSeconds = 15;

/// Draws and compiles the layers in order, far enough ahead to keep every worker busy.
class LayerQueue {
public:
  LayerQueue(const GatherOptions &options, const Card &card)
      : options(options), card(card), workers(options.jobs) {
    for (size_t i = 0; i < 2 + options.jobs / 8; ++i)
      startNext();
  }
  ~LayerQueue() { workers.close(); }

  /// Gives nothing after the last layer, or if the next is not ready by the deadline.
  std::optional<std::vector<Lineup>> next(Clock::time_point deadline) {
    if (running.empty() || Clock::now() > deadline ||
        running.front().wait_until(deadline) == std::future_status::timeout)
      return std::nullopt;
    std::vector<Lineup> layer = running.front().get();
    running.pop_front();
    startNext();
    return layer;
  }

private:
  void startNext() {
    if (started == options.layers)
      return;
    size_t number = started++;
    const Family *family = options.families[number % options.families.size()];
    size_t round = options.seed + rounds[family]++;
    running.push_back(std::async(std::launch::async, [this, number, family, round] {
      std::seed_seq seeds = {options.seed, number};
      Random random(seeds);
      std::vector<Shape> shapes = options.listed.empty()
                                      ? drawLayer(*family, round, options.shapes, random)
                                      : options.listed[number];
      return lineUp(shapes, card, options.picks, random, workers);
    }));
  }

  const GatherOptions &options;
  const Card &card;
  size_t started = 0;
  std::map<const Family *, size_t> rounds;
  Workers workers;
  std::deque<std::future<std::vector<Lineup>>> running;
};

/// Ends the process if it lives too long, since nothing else frees a GPU from a kernel that hangs.
struct Watchdog {
  Watchdog() {
    std::signal(SIGALRM, [](int) {
      constexpr std::string_view kMessage =
          "\noctile-gather: error: a kernel of this layer hangs\n";
      std::ignore = write(STDERR_FILENO, kMessage.data(), kMessage.size());
      _exit(1);
    });
    alarm(kPatienceSeconds);
  }
  ~Watchdog() { alarm(0); }
};

double secondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

void gather(const GatherOptions &options) {
  Clock::time_point start = Clock::now();
  Clock::time_point deadline = start + std::chrono::seconds(options.budget);
  requirePtxas();
  octile_device_info device = queryDevice(cli::kGpu);
  Card card = {device.name, device.sm_count, device.bandwidth, device.target};
  std::filesystem::path path = options.folder / card.fileName();
  std::filesystem::create_directories(options.folder);
  runtime::requireWritable(path);

  LayerQueue queue(options, card);
  Racetrack racetrack(options.seed);
  size_t shapes = 0, timings = 0;
  double racing = 0;
  while (auto layer = queue.next(deadline)) {
    std::fprintf(stderr, "%5.1f s  %s and up\n", secondsSince(start),
                 layer->front().shape.title().c_str());
    for (const Lineup &lineup : *layer) {
      Clock::time_point begun = Clock::now();
      if (begun > deadline)
        break;
      Watchdog watchdog;
      Race race = runtime::naming(lineup.shape.title(), [&] { return racetrack.run(lineup); });
      appendRace(path, card, race);
      shapes += race.timings.empty() ? 0 : 1;
      timings += race.timings.size();
      racing += secondsSince(begun);
    }
  }
  if (timings == 0)
    runtime::fail(OCTILE_CHECK_FAILED, "nothing was timed in ", options.budget, " s");
  std::printf("added %zu timings of %zu shapes to %s; timing took %.1f of the %.1f s\n", timings,
              shapes, path.c_str(), racing, secondsSince(start));
}

} // namespace
} // namespace octile::fit

int main(int argc, char **argv) {
  try {
    if (auto options = octile::fit::parseOptions(argc, argv))
      octile::fit::gather(*options);
    return 0;
  } catch (const std::exception &error) {
    std::fprintf(stderr, "octile-gather: error: %s\n", error.what());
    return 1;
  }
}
