// The sizes that all targets share, and the limits of the features that some have. Target.h has
// what differs between them.

#pragma once

#include <cstdint>

namespace octile::gpu {

constexpr int64_t kLanes = 32;
constexpr int64_t kGroupWarps = 4;
constexpr int64_t kGroupThreads = kGroupWarps * kLanes;
constexpr int64_t kMaxCluster = 8;

constexpr int64_t kRegistersPerSm = 65536;
constexpr int64_t kMaxRegisters = 255;

constexpr int64_t kBarrierBytes = 8;

/// A warpgroup multiplies kMmaRows rows by a multiple of kMmaColumnStep columns, over kMmaBytes of
/// each. That is kMmaDepth elements of FP8, or half as many of 16 bits.
constexpr int64_t kMmaRows = 64;
constexpr int64_t kWarpRows = kMmaRows / kGroupWarps;
constexpr int64_t kMmaColumnStep = 8;
constexpr int64_t kMmaMaxColumns = 256;
constexpr int64_t kMmaBytes = 32;
constexpr int64_t kMmaDepth = 32;

/// The width of the widest swizzle. An operand with longer rows lies in several panels of it.
constexpr int64_t kPanelBytes = 128;
/// A k-block, which is the elements of K in one stage: one panel of FP8, or two of 16 bits.
constexpr int64_t kStep = 128;
/// The same for a short sum beside the K loop: one panel of 16 bits.
constexpr int64_t kShortStep = 64;
/// A swizzle pattern repeats after eight rows, and a swizzled buffer starts where a pattern does.
constexpr int64_t kSwizzleRows = 8;
constexpr int64_t kSwizzleAlignment = kSwizzleRows * kPanelBytes;

constexpr int64_t kTmaMaxBox = 256;
constexpr int64_t kTmaMaxRank = 5;
/// The widest access of a thread, and the unit of TMA's pitches and box rows.
constexpr int64_t kVectorBytes = 16;
constexpr int64_t kTmaSharedAlignment = 128;

} // namespace octile::gpu
