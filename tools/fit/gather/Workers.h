// Threads that run tasks in the order in which they came.

#pragma once

#include <condition_variable>
#include <deque>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

namespace octile::fit {

class Workers {
public:
  explicit Workers(size_t count) {
    for (size_t i = 0; i < count; ++i)
      threads.emplace_back([this] { work(); });
  }
  ~Workers() { close(); }

  template <typename Function>
  auto submit(Function function) {
    std::packaged_task<decltype(function())()> task(std::move(function));
    auto result = task.get_future();
    std::scoped_lock lock(mutex);
    if (!closed)
      waiting.emplace_back(std::move(task));
    changed.notify_one();
    return result;
  }

  /// Drops every task that has not begun, now or later. Its future throws std::future_error.
  void close() {
    std::scoped_lock lock(mutex);
    closed = true;
    waiting.clear();
    changed.notify_all();
  }

private:
  void work() {
    while (true) {
      std::unique_lock lock(mutex);
      changed.wait(lock, [&] { return closed || !waiting.empty(); });
      if (closed)
        return;
      std::packaged_task<void()> task = std::move(waiting.front());
      waiting.pop_front();
      lock.unlock();
      task();
    }
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::packaged_task<void()>> waiting;
  bool closed = false;
  std::vector<std::jthread> threads;
};

} // namespace octile::fit
