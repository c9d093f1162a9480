// Matrix descriptors, accumulator fragments and the ordering rules of wgmma.

#include "codegen/sim/machine/TensorCore.h"
#include "codegen/sim/machine/Products.h"

#include <algorithm>
#include <cstring>

namespace octile::sim {
namespace {

/// A wgmma reads this much of each row, whatever the format: 32 elements of FP8, or 16 of 16 bits.
constexpr unsigned kRowBytes = 2 * kChunkBytes;
constexpr unsigned kMaxColumns = 256;

/// The 64-bit description of a K-major matrix in shared memory.
struct Descriptor {
  Descriptor(uint32_t low, uint32_t high)
      : start(field(low)), leadingBytes(field(low >> 16)), strideBytes(field(high)),
        baseOffset((high >> 17) & 7), swizzle(high >> 30 == 0 ? 0 : 256 >> (high >> 30)) {}

  static uint32_t field(uint32_t bits) { return (bits & 0x3FFF) * kChunkBytes; }

  /// The offset of the first or the second 16 bytes of a row. In bytes, a K-major layout is the
  /// same for every format.
  uint32_t offsetOf(unsigned row, unsigned half) const {
    uint32_t group = start + row / 8 * strideBytes;
    if (swizzle == 0)
      return group + row % 8 * kChunkBytes + half * leadingBytes;
    return swizzled(group + row % 8 * swizzle + half * kChunkBytes, swizzle);
  }

  uint32_t start;
  uint32_t leadingBytes;
  uint32_t strideBytes;
  uint32_t baseOffset;
  uint32_t swizzle;
};

} // namespace

TensorCore::TensorCore(Warp &warp, SharedMemory &shared, Agents &agents)
    : warp(warp), shared(shared), agent(agents.add()),
      accumulators(warp.program.accumulators.size()) {}

void TensorCore::converge(std::string_view what) {
  warp.requireAllLanes(what);
  warp.clock.converge();
}

TensorCore::Accumulator &TensorCore::pending(unsigned position) {
  const Lanes<uint32_t> &value = warp.operand(position);
  Accumulator &accumulator = accumulators[value[0]];
  if (accumulator.version != value[1])
    warp.fail("stale accumulator", "uses a value whose registers a later wgmma has taken",
              {accumulator.writer.remark("overwrites them here")});
  return accumulator;
}

void TensorCore::define(Accumulator &accumulator) {
  size_t number = &accumulator - accumulators.data();
  accumulator.values.resize(size_t{warp.program.accumulators[number]} * kRows);
  warp.result()[0] = number;
  warp.result()[1] = ++accumulator.version;
}

void TensorCore::seed() {
  warp.requireAllLanes("a wgmma's accumulator");
  Accumulator &accumulator = accumulators[warp.instruction().index];
  define(accumulator);
  accumulator.touched = warp.clock.present(kAllLanes).time;
  accumulator.writer = {{agent, 0}, warp.site, &warp};
  std::span<const Register> fragment = warp.list();
  for (unsigned index = 0; index < fragment.size(); ++index)
    for (unsigned lane = 0; lane < kLanes; ++lane)
      accumulator.values[placeOf(index, lane)] =
          std::bit_cast<float>(warp.registers.narrow[fragment[index]][lane]);
}

void TensorCore::fence() {
  converge("wgmma.fence");
  fenced = warp.clock.present(kAllLanes).time;
}

void TensorCore::fetch(const SharedAccess &access, unsigned position, unsigned firstRow,
                       unsigned rows, std::byte *out) {
  const Lanes<uint32_t> &low = warp.operand(position);
  if (std::ranges::count(low, low[0]) != kLanes)
    warp.fail("divergence", "gives a wgmma a descriptor that differs between its lanes");
  Descriptor descriptor(low[0], warp.instruction().immediate);
  if (descriptor.baseOffset != 0)
    warp.fail("not modelled", "gives a wgmma a descriptor with a base offset");
  constexpr uint64_t kPrime = 0x100000001B3;
  digest = (digest ^ low[0] ^ uint64_t{warp.site} << 32) * kPrime;

  std::array<uint32_t, size_t{2} * kMaxColumns> offsets;
  for (unsigned chunk = 0; chunk < 2 * rows; ++chunk)
    offsets[chunk] = descriptor.offsetOf(firstRow + chunk / 2, chunk % 2);
  shared.gather(access, std::span(offsets).first(size_t{2} * rows), out);
}

int64_t TensorCore::multiply() {
  converge("wgmma");
  const Instruction &op = warp.instruction();
  Accumulator &accumulator = op.flag ? pending(2) : accumulators[op.index];
  if (fenced <= accumulator.touched)
    warp.fail("missing wgmma fence",
              "starts a wgmma with no wgmma.fence since it last used the accumulator's registers");
  define(accumulator);
  if (!op.flag)
    std::ranges::fill(accumulator.values, 0.0F);
  accumulator.writer = lastIssued = {{agent, committed + 1}, warp.site, &warp};

  unsigned columns = accumulator.values.size() / kRows;
  SharedAccess access{AccessKind::Wgmma, lastIssued, kAllLanes};
  size_t depth = kRowBytes * 8 / dsl::bitWidth(op.formats[0]);
  std::array<std::byte, size_t{kMaxColumns} * kRowBytes> bytes;
  std::array<float, size_t{kRows} * kRowBytes> lhs;
  std::array<float, size_t{kMaxColumns} * kRowBytes> rhs;
  fetch(access, 0, warp.index % kWarpsPerGroup * kRows, kRows, bytes.data());
  decodeElements(op.formats[0], bytes.data(), kRows * depth, lhs.data());
  fetch(access, 1, 0, columns, bytes.data());
  decodeElements(op.formats[1], bytes.data(), columns * depth, rhs.data());
  addProducts(accumulator.values.data(), columns, depth, lhs.data(), rhs.data());
  return static_cast<int64_t>(depth * kRows * columns);
}

void TensorCore::commit() {
  converge("wgmma.commit_group");
  ++committed;
}

Time TensorCore::awaitedGroups() const {
  return std::max<int64_t>(committed - warp.instruction().immediate, finished);
}

void TensorCore::wait() {
  converge("wgmma.wait_group");
  finished = awaitedGroups();
  warp.clock.learn(kAllLanes, {agent, finished});
}

void TensorCore::read() {
  Accumulator &accumulator = pending(0);
  if (accumulator.writer.event.time > finished)
    warp.fail("accumulator read too early",
              "reads an accumulator, and no wgmma.wait_group covers the wgmma that writes it",
              {accumulator.writer.remark(accumulator.writer.event.time > committed
                                             ? "starts that wgmma here, and has not committed it"
                                             : "starts that wgmma here")});
  accumulator.touched = warp.clock.present(kAllLanes).time;
  std::span<const Register> fragment = warp.list();
  for (unsigned index = 0; index < fragment.size(); ++index) {
    Lanes<uint32_t> &out = warp.registers.narrow[fragment[index]];
    const float *values = &accumulator.values[placeOf(index, 0)];
    for (unsigned lane = 0; lane < kLanes; ++lane)
      out[lane] = std::bit_cast<uint32_t>(values[placeOf(0, lane)]);
  }
}

void TensorCore::checkIdle() const {
  if (lastIssued.event.time > finished)
    warp.fail("early exit", "exits while a wgmma may still run",
              {lastIssued.remark("starts it here")});
}

} // namespace octile::sim
