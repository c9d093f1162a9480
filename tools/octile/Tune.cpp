// `octile tune`: checks and times the compiler's likeliest schedules, and reports the fastest.
// Standard output gets the winner alone, so that it can be appended to a spec.

#include "runtime/Error.h"
#include "tools/octile/Commands.h"
#include "tools/octile/Experiment.h"
#include "tools/octile/Output.h"
#include "tools/octile/Timing.h"

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <deque>
#include <future>
#include <sstream>

namespace octile::cli {

namespace {

struct Candidate {
  Compilation compilation;
  Kernel kernel;
};

/// Compiles the schedules in order, as many ahead of the one in use as there are cores.
class CompileQueue {
public:
  CompileQueue(const CompileJob &job, std::span<const std::string> schedules)
      : job(job), waiting(schedules) {}

  /// Throws the Diagnostics of a schedule that does not compile.
  Candidate next() {
    for (; !waiting.empty() && running.size() <= std::thread::hardware_concurrency();
         waiting = waiting.subspan(1)) {
      CompileJob scheduled = job;
      scheduled.arguments.schedule = waiting.front();
      running.push_back(std::async(std::launch::async, [scheduled] {
        Compilation compilation(scheduled);
        Kernel kernel = compilation.kernel();
        return Candidate{std::move(compilation), std::move(kernel)};
      }));
    }
    std::future<Candidate> first = std::move(running.front());
    running.pop_front();
    return first.get();
  }

private:
  const CompileJob &job;
  std::span<const std::string> waiting;
  std::deque<std::future<Candidate>> running;
};

/// Runs each candidate once and checks it.
class Checker {
public:
  Checker(const Workload &before, const LaunchOptions &options)
      : before(before), options(options) {}

  /// Throws if the result is wrong. The reference is slow, and most schedules give the same bits,
  /// so a result that equals the last right one is not compared again.
  void check(Candidate &candidate) {
    Workload after = before;
    runOnGpu(candidate.kernel, after, options);
    if (right &&
        std::memcmp(right->bytes().data(), after.bytes().data(), after.bytes().size()) == 0)
      return;
    after.requireOnlyOutputsChanged(before);
    candidate.compilation.check(before.views(), after.views(), Device::Gpu);
    right.emplace(std::move(after));
  }

private:
  const Workload &before;
  LaunchOptions options;
  std::optional<Workload> right;
};

} // namespace

/// A schedule's directives on one line, as --schedule takes them.
static std::string summarize(const std::string &schedule) {
  std::istringstream lines(schedule);
  std::vector<std::string> directives;
  for (std::string line; std::getline(lines >> std::ws, line);) {
    line.resize(std::min(line.find('#'), line.size()));
    line.resize(line.find_last_not_of(' ') + 1);
    if (!line.empty() && !line.starts_with("schedule ") && line != "}")
      directives.push_back(line);
  }
  return runtime::join(directives, "; ");
}

void tune(const Arguments &arguments) {
  Experiment experiment(arguments);
  if (!arguments.save.empty())
    Compilation(experiment.job).requireTuningFile(arguments.save);
  octile_device_info device = queryDevice(kGpu);
  experiment.job.target(device);

  Compilation compilation(experiment.job);
  std::vector<std::string> candidates = compilation.candidates(arguments.candidates);
  std::fprintf(stderr, "tuning %s on %s\n", experiment.title().c_str(), device.name);
  Workload workload(experiment.signature, experiment.sizes);
  experiment.fill(workload, compilation);

  CompileQueue queue(experiment.job, candidates);
  Checker checker(workload, experiment.launchOptions());
  std::vector<Kernel> kernels;
  std::vector<std::string> schedules;
  for (size_t i = 0; i < candidates.size(); ++i) {
    std::fprintf(stderr, "[%zu/%zu] %s\n", i + 1, candidates.size(),
                 summarize(candidates[i]).c_str());
    try {
      Candidate candidate = queue.next();
      candidate.compilation.printWarnings();
      checker.check(candidate);
      kernels.push_back(std::move(candidate.kernel));
      schedules.push_back(candidates[i]);
    } catch (const Diagnostics &diagnostics) {
      std::fputs(diagnostics.what(), stderr);
    } catch (const Error &error) {
      if (error.status != OCTILE_CHECK_FAILED)
        throw;
      std::fprintf(stderr, "error: %s\n", error.what());
    }
  }
  if (kernels.empty())
    runtime::fail(OCTILE_CHECK_FAILED, "no schedule compiled and gave a right result");

  std::vector<Timing> timings = timeKernels(kernels, workload, experiment.launchOptions());
  for (size_t i = 0; i < timings.size(); ++i)
    std::fprintf(stderr, "%10.2f us  %s\n", timings[i].median, summarize(schedules[i]).c_str());
  size_t winner = std::ranges::min_element(timings, {}, &Timing::median) - timings.begin();
  printLine(schedules[winner]);
  if (!arguments.save.empty()) {
    compilation.saveTuning(arguments.save, experiment.sizes, schedules[winner],
                           timings[winner].median);
    std::fprintf(stderr, "saved to %s\n", arguments.save.c_str());
  }
  if (kernels.size() < candidates.size())
    runtime::fail(OCTILE_CHECK_FAILED, candidates.size() - kernels.size(), " of ",
                  candidates.size(), " schedules failed and were left out");
}

} // namespace octile::cli
