// Captures CUDA graphs, and times their replays.

#pragma once

#include "runtime/Driver.h"

#include <functional>
#include <memory>
#include <span>
#include <vector>

namespace octile::cli {

template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, runtime::cuda::Result (*)(Handle)>;

/// It has a stream of its own, and needs a DeviceScope that outlives it.
class Stopwatch {
public:
  using Graph = runtime::cuda::GraphExec;

  Stopwatch();

  runtime::cuda::Stream getStream() const { return stream.get(); }

  /// Records what `enqueue` puts on the stream. The stream stays usable if that throws.
  Owned<Graph> capture(const std::function<void()> &enqueue) const;

  /// Replays the graphs back to back, and gives the microseconds of each. The first one's time
  /// includes the host's, so it should be a warm-up.
  std::vector<double> replay(std::span<const Graph> graphs);

private:
  Owned<runtime::cuda::Stream> stream;
  std::vector<Owned<runtime::cuda::Event>> events;
};

} // namespace octile::cli
