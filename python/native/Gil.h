// Letting other Python threads run.

#pragma once

#include <Python.h>

#include <cxxabi.h>
#include <unistd.h>

namespace octile::python {

/// Runs `work`, which may wait for Python's lock. At exit, Python ends a daemon thread that does by
/// unwinding its stack, and that would abort the process in C++. So the thread sleeps instead.
template <typename Work>
auto sleepingAtExit(const Work &work) {
  try {
    return work();
  } catch (abi::__forced_unwind &) {
    while (true)
      pause();
  }
}

/// While it lives, the thread does not hold Python's lock.
class GilReleased {
public:
  GilReleased() = default;
  GilReleased(const GilReleased &) = delete;
  GilReleased &operator=(const GilReleased &) = delete;
  ~GilReleased() {
    sleepingAtExit([&] { PyEval_RestoreThread(state); });
  }

private:
  PyThreadState *state = PyEval_SaveThread();
};

} // namespace octile::python
