// How large a spec may be. Each limit is far above real use, and keeps a refusal quick and small.

#pragma once

#include <cstddef>

namespace octile::dsl {

constexpr size_t kMaxSourceBytes = size_t{1} << 20;
/// A spec and all that it imports.
constexpr size_t kMaxFiles = 64;
constexpr size_t kMaxTotalBytes = 2 * kMaxSourceBytes;
/// Calls of kernels in a file, and inside one another.
constexpr size_t kMaxCalls = 1000;
constexpr size_t kMaxCallDepth = 32;
/// Brackets, calls and signs inside one another.
constexpr unsigned kMaxNesting = 200;
/// Operations in a chain, each using the last, once fns and temporaries are expanded.
constexpr unsigned kMaxDepth = 1000;
/// Operations in an extent or a `when`, written out with no part shared, as the manifest has them.
constexpr size_t kMaxHostOperations = 200;
/// Distinct expressions in a kernel and in a file, at all the stages of their expansion together.
constexpr size_t kMaxKernelNodes = 80'000;
constexpr size_t kMaxFileNodes = 1'000'000;
/// Steps of expansion and of proof in a file.
constexpr size_t kMaxSteps = 10'000'000;
/// A tensor map has no more axes than this.
constexpr size_t kMaxRank = 5;
/// Indices that one expression depends on.
constexpr size_t kMaxIndices = 32;
/// Parameters of one fn or kernel.
constexpr size_t kMaxParameters = 64;
/// Tensors and sizes of one kernel. A manifest holds no more.
constexpr size_t kMaxTensors = 64;
constexpr size_t kMaxSizes = 32;
/// Schedules of one kernel.
constexpr size_t kMaxSchedules = 64;

} // namespace octile::dsl
