// Moves boxes between global and shared memory, with zero fill, clipping, swizzles and addition.

#include "codegen/sim/machine/Tma.h"

#include "codegen/sim/machine/SharedMemory.h"

#include <algorithm>
#include <cstring>

namespace octile::sim {
namespace {

/// A box has at most 256 elements along each dimension.
using Row = std::array<std::byte, size_t{256} * sizeof(uint32_t)>;

void addInto(std::span<std::byte> sums, const std::byte *terms, dsl::Format format) {
  size_t size = dsl::bitWidth(format) / 8;
  for (size_t at = 0; at < sums.size(); at += size) {
    uint32_t sum = 0;
    uint32_t term = 0;
    std::memcpy(&sum, &sums[at], size);
    std::memcpy(&term, terms + at, size);
    sum = format == dsl::Format::I32
              ? sum + term
              : dsl::encode(format, dsl::decode(format, sum) + dsl::decode(format, term));
    std::memcpy(&sums[at], &sum, size);
  }
}

} // namespace

Box::Box(const Warp &warp, unsigned lane, const runtime::TensorMap &map, GlobalMemory &global)
    : warp(warp), map(map), global(global), rowBytes(map.box[0] * map.strides[0]) {
  std::span<const Register> coordinates = warp.list();
  if (std::ssize(coordinates) != map.rank)
    warp.fail("bad operand", concat("gives ", coordinates.size(),
                                    " coordinates to a tensor map of rank ", map.rank));
  for (int dimension = 0; dimension < map.rank; ++dimension) {
    origin[dimension] = static_cast<int32_t>(warp.registers.narrow[coordinates[dimension]][lane]);
    rows *= dimension > 0 ? map.box[dimension] : 1;
  }
  if (origin[0] * map.strides[0] % kChunkBytes != 0)
    warp.fail("misaligned access", concat("starts a TMA box at element ", origin[0],
                                          ", which is not on a multiple of 16 bytes"));
}

/// Calls `visit(at, address, begin, size)` for the row at byte `at` of the box. The `size` bytes
/// from its byte `begin` lie inside the tensor, at `address`.
template <typename Visit>
void Box::forEachRow(Visit visit) const {
  int64_t first = std::clamp<int64_t>(-origin[0], 0, map.box[0]);
  int64_t last =
      std::clamp<int64_t>(static_cast<int64_t>(map.extents[0]) - origin[0], first, map.box[0]);
  for (uint32_t row = 0; row < rows; ++row) {
    uint64_t address = map.address + (origin[0] + first) * map.strides[0];
    bool inside = true;
    uint32_t rest = row;
    for (int dimension = 1; dimension < map.rank; ++dimension) {
      auto subscript = static_cast<uint64_t>(origin[dimension] + rest % map.box[dimension]);
      rest /= map.box[dimension];
      inside &= subscript < map.extents[dimension];
      address += subscript * map.strides[dimension];
    }
    visit(row * rowBytes, address, first * map.strides[0],
          inside ? (last - first) * map.strides[0] : 0);
  }
}

void Box::load(std::byte *shared, uint32_t offset) const {
  Row row;
  forEachRow([&](uint32_t at, uint64_t address, size_t begin, size_t size) {
    if (size < rowBytes)
      std::fill_n(row.begin(), rowBytes, std::byte{});
    if (size > 0)
      global.load(warp, address, std::span(row).subspan(begin, size));
    for (uint32_t byte = 0; byte < rowBytes; byte += kChunkBytes)
      std::memcpy(shared + (swizzled(offset + at + byte, map.swizzle) - offset), &row[byte],
                  kChunkBytes);
  });
}

void Box::store(const std::byte *shared, uint32_t offset, bool add) const {
  auto format = static_cast<dsl::Format>(map.format);
  if (std::ranges::min(origin) < 0)
    warp.fail("bad operand", "starts a TMA store at a negative coordinate");
  if (add && dsl::bitWidth(format) < 16)
    warp.fail("bad operand", concat("asks TMA to add ", dsl::nameOf(format), " numbers"));
  Row row;
  Row sums;
  forEachRow([&](uint32_t at, uint64_t address, size_t /*begin*/, size_t size) {
    if (size == 0)
      return;
    if (size % kChunkBytes != 0)
      warp.fail("out of bounds", concat("starts a TMA store across the end of a row of ",
                                        map.extents[0] * map.strides[0],
                                        " bytes, and TMA writes on to the next multiple of 16"));
    for (uint32_t byte = 0; byte < rowBytes; byte += kChunkBytes)
      std::memcpy(&row[byte], shared + (swizzled(offset + at + byte, map.swizzle) - offset),
                  kChunkBytes);
    std::span<std::byte> value = std::span(add ? sums : row).first(size);
    if (add) {
      global.load(warp, address, value);
      addInto(value, row.data(), format);
    }
    global.store(warp, address, value);
  });
}

Deed StoreGroups::issue(unsigned lane) {
  Thread &thread = threads[lane];
  Agent agent = thread.lastIssued.warp ? thread.lastIssued.event.agent : agents.add();
  thread.lastIssued = {{agent, thread.committed + 1}, warp.site, &warp};
  return thread.lastIssued;
}

void StoreGroups::commit() {
  for (unsigned lane : Bits{warp.active})
    ++threads[lane].committed;
}

void StoreGroups::wait(int64_t pending) {
  for (unsigned lane : Bits{warp.active}) {
    Thread &thread = threads[lane];
    thread.finished = std::max<int64_t>(thread.committed - pending, thread.finished);
    if (thread.lastIssued.warp)
      warp.clock.learn(maskOf(lane), {thread.lastIssued.event.agent, thread.finished});
  }
}

void StoreGroups::checkIdle() const {
  for (const Thread &thread : threads)
    if (thread.lastIssued.event.time > thread.finished)
      warp.fail("early exit", "exits while a TMA store may still read shared memory",
                {thread.lastIssued.remark("starts it here")});
}

} // namespace octile::sim
