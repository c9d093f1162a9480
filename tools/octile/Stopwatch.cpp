// Captures CUDA graphs, and times their replays.

#include "tools/octile/Stopwatch.h"

namespace octile::cli {

namespace cuda = runtime::cuda;
using cuda::driver;

template <typename Handle, typename Create>
static Owned<Handle> own(const Create &create, cuda::Result (*destroy)(Handle),
                         const char *action) {
  Handle handle = nullptr;
  cuda::check(create(&handle), action);
  return {handle, destroy};
}

Stopwatch::Stopwatch()
    : stream(own(
          [](cuda::Stream *made) { return driver().createStream(made, cuda::kNonBlockingStream); },
          driver().destroyStream, "create a stream")) {}

Owned<Stopwatch::Graph> Stopwatch::capture(const std::function<void()> &enqueue) const {
  cuda::check(driver().beginCapture(stream.get(), cuda::CaptureMode::Global), "capture a graph");
  try {
    enqueue();
  } catch (...) {
    if (cuda::Graph partial = nullptr;
        driver().endCapture(stream.get(), &partial) == cuda::kSuccess)
      driver().destroyGraph(partial);
    throw;
  }
  auto graph = own([&](cuda::Graph *made) { return driver().endCapture(stream.get(), made); },
                   driver().destroyGraph, "capture a graph");
  return own([&](Graph *made) { return driver().instantiateGraph(made, graph.get(), 0); },
             driver().destroyGraphExec, "instantiate a graph");
}

std::vector<double> Stopwatch::replay(std::span<const Graph> graphs) {
  while (events.size() <= graphs.size())
    events.push_back(own([](cuda::Event *made) { return driver().createEvent(made, 0); },
                         driver().destroyEvent, "create an event"));
  auto record = [&](size_t i) {
    cuda::check(driver().recordEvent(events[i].get(), stream.get()), "record an event");
  };
  record(0);
  for (size_t i = 0; i < graphs.size(); ++i) {
    cuda::check(driver().launchGraph(graphs[i], stream.get()), "launch a graph");
    record(i + 1);
  }
  cuda::check(driver().synchronize(stream.get()), "finish the kernel");

  std::vector<double> microseconds;
  for (size_t i = 0; i < graphs.size(); ++i) {
    float milliseconds = 0;
    cuda::check(driver().elapsedTime(&milliseconds, events[i].get(), events[i + 1].get()),
                "read the clock");
    microseconds.push_back(1000.0 * milliseconds);
  }
  return microseconds;
}

} // namespace octile::cli
