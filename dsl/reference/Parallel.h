// A parallel loop.

#pragma once

#include "llvm/Support/Threading.h"

#include <atomic>
#include <thread>
#include <vector>

namespace octile::dsl {

/// Unlike llvm::parallelFor, it leaves no thread behind, so a host process may fork afterwards.
template <typename Body>
void forEachInParallel(int64_t count, Body body) {
  std::atomic<int64_t> next = 0;
  auto work = [&] {
    for (int64_t item = next++; item < count; item = next++)
      body(item);
  };
  int64_t threadCount =
      std::min<int64_t>(count, llvm::hardware_concurrency().compute_thread_count());
  std::vector<std::jthread> threads;
  for (int64_t thread = 1; thread < threadCount; ++thread)
    threads.emplace_back(work);
  work();
}

} // namespace octile::dsl
