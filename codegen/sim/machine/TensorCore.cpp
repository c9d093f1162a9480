// Matrix descriptors, accumulator fragments and the ordering rules of wgmma.

#include "codegen/sim/machine/TensorCore.h"

#include "dsl/kernel/Vectorised.h"

#include <algorithm>
#include <cstring>

namespace octile::sim {
namespace {

constexpr unsigned kRows = TensorCore::kRows;
/// A wgmma reads this much of each row, whatever the format: 32 elements of FP8, or 16 of 16 bits.
constexpr unsigned kRowBytes = 2 * kChunkBytes;
constexpr unsigned kMaxColumns = 256;

/// The values of `count` elements, by a table of all the format's codes.
template <dsl::Format format, typename Code>
void decodeAll(const std::byte *bytes, size_t count, float *values) {
  static const std::vector<float> table = [] {
    std::vector<float> all(size_t{1} << dsl::bitWidth(format));
    for (uint32_t code = 0; code < all.size(); ++code)
      all[code] = dsl::decode(format, code);
    return all;
  }();
  for (size_t place = 0; place < count; ++place) {
    Code code;
    std::memcpy(&code, bytes + place * sizeof(Code), sizeof(Code));
    values[place] = table[code];
  }
}

void decodeAll(dsl::Format format, const std::byte *bytes, size_t count, float *values) {
  using enum dsl::Format;
  switch (format) {
  case E4M3:
    return decodeAll<E4M3, uint8_t>(bytes, count, values);
  case E5M2:
    return decodeAll<E5M2, uint8_t>(bytes, count, values);
  case BF16:
    return decodeAll<BF16, uint16_t>(bytes, count, values);
  default:
    return decodeAll<F16, uint16_t>(bytes, count, values);
  }
}

/// Adds `lhs` (kRows x depth) times the transpose of `rhs` (columns x depth) to `sums`. A product
/// of two elements is exact within FP32's range, so the bits are the same with and without FMA.
OCTILE_VECTORISED void accumulate(float *sums, unsigned columns, size_t depth, const float *lhs,
                                  const float *rhs) {
  using Column = float __attribute__((vector_size(kRows * sizeof(float))));
  constexpr size_t kBlock = 4;

  std::array<std::array<float, kRows>, kRowBytes> transposed;
  for (size_t row = 0; row < kRows; ++row)
    for (size_t k = 0; k < depth; ++k)
      transposed[k][row] = lhs[row * depth + k];

  for (size_t first = 0; first < columns; first += kBlock) {
    std::array<Column, kBlock> block;
    std::memcpy(&block, sums + first * kRows, sizeof(block));
    for (size_t k = 0; k < depth; ++k) {
      Column factors;
      std::memcpy(&factors, &transposed[k], sizeof(factors));
      for (size_t n = 0; n < kBlock; ++n)
        block[n] += factors * rhs[(first + n) * depth + k];
    }
    std::memcpy(sums + first * kRows, &block, sizeof(block));
  }
}

/// Where register `index` of a lane's fragment lies in Accumulator::values.
constexpr unsigned placeOf(unsigned index, unsigned lane) {
  unsigned row = lane / 4 + index / 2 % 2 * 8;
  unsigned column = index / 4 * 8 + lane % 4 * 2 + index % 2;
  return column * kRows + row;
}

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
  decodeAll(op.formats[0], bytes.data(), kRows * depth, lhs.data());
  fetch(access, 1, 0, columns, bytes.data());
  decodeAll(op.formats[1], bytes.data(), columns * depth, rhs.data());
  accumulate(accumulator.values.data(), columns, depth, lhs.data(), rhs.data());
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
