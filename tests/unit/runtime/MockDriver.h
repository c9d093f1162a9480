// A stand-in for libcuda.so.1 that runs no code. It enforces the driver's documented rules on the
// calls it gets, and records them.

#pragma once

#include "runtime/Driver.h"

#include <list>
#include <map>
#include <mutex>
#include <vector>

namespace octile::mock {

namespace cuda = runtime::cuda;

struct Context {
  int device = 0;
  unsigned long long id = 0;
};

/// What the mock puts in a CUtensorMap.
struct Map {
  uint64_t address;
  cuda::MapType type;
  cuda::MapSwizzle swizzle;
  uint32_t rank;
  std::array<uint64_t, 5> extents;
  std::array<uint64_t, 4> strides;
  std::array<uint32_t, 5> box;
};
static_assert(sizeof(Map) <= sizeof(cuda::EncodedMap));

struct Launch {
  std::string function;
  unsigned long long context = 0;
  cuda::Stream stream = nullptr;
  unsigned grid = 0, threads = 0, sharedBytes = 0, cluster = 1;
  bool dependent = false;
  /// The bytes of as many parameters as State::parameterBytes lists.
  std::vector<std::string> parameters;
};

struct Allocation {
  size_t size = 0;
  int device = 0;
};

struct State {
  std::recursive_mutex mutex;

  /// Each device's compute capability. $OCTILE_MOCK_CAPABILITY sets the first.
  std::vector<int> capabilities = {90, 90};
  /// With $OCTILE_MOCK_NO_DATA set, copies and fills are only checked, so gigabytes cost nothing.
  bool movesData = true;
  bool refuseCubins = false;
  bool recordLaunches = true;
  std::vector<size_t> parameterBytes;

  std::list<Context> contexts;
  std::map<int, Context *> primaryContexts;
  std::map<cuda::Address, Allocation> allocations;
  std::vector<std::string> loadedImages;
  std::vector<Launch> launches;
  int liveModules = 0;
  int mapsEncoded = 0;
  int pointersQueried = 0;
  bool capturing = false;
  bool captureBroken = false;
};

State &state();

/// A new context, which is not made current.
cuda::Context createContext(int device);

} // namespace octile::mock
