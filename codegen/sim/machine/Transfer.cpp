// The instructions that move data between registers, shared memory and global memory.

#include "codegen/sim/machine/Banks.h"
#include "codegen/sim/machine/Cluster.h"

#include <algorithm>
#include <cstring>

namespace octile::sim {
namespace {

/// The up to four words that one lane loads or stores.
class Words {
public:
  explicit Words(const Warp &warp) : list(warp.list()), size(warp.instruction().immediate) {}

  std::span<std::byte> bytes() { return std::as_writable_bytes(std::span(words)).first(size); }

  std::span<const std::byte> take(const Warp &warp, unsigned lane) {
    for (size_t index = 0; index < list.size(); ++index)
      words[index] = warp.registers.narrow[list[index]][lane];
    return bytes();
  }

  void give(Warp &warp, Mask lanes) const {
    for (size_t index = 0; index < list.size(); ++index)
      for (unsigned lane : Bits{lanes})
        warp.registers.narrow[list[index]][lane] = words[index];
  }

private:
  std::span<const Register> list;
  size_t size;
  std::array<uint32_t, 4> words{};
};

SharedAccess accessBy(const Warp &warp, AccessKind kind, Mask lanes) {
  return {kind, warp.deed(lanes), lanes};
}

/// Checks a global address against the present instruction's width.
void requireAligned(const Warp &warp, uint64_t address) {
  int64_t bytes = warp.instruction().immediate;
  if ((address & (bytes - 1)) != 0)
    warp.fail("misaligned access",
              concat("accesses ", bytes, " bytes of global memory at an address that the ",
                     "manifest does not promise to be a multiple of that"));
}

} // namespace

void Cluster::requireGridWait(const Warp &warp, std::string_view deed) const {
  if (grid.launch.dependent && !warp.clock.follows(warp.active, previousKernel))
    warp.fail("race",
              concat(deed, " in a dependent launch, and nothing orders that after a wait for "
                           "the previous kernel"));
}

void Cluster::requireReadable(const Warp &warp, uint64_t address) const {
  if (!grid.global.isSettled(address))
    requireGridWait(warp);
}

void Cluster::accessGlobal(Warp &warp) {
  if (warp.instruction().opcode != Opcode::LoadGlobal)
    requireGridWait(warp);
  const Instruction &op = warp.instruction();
  Words words(warp);
  for (unsigned lane : Bits{warp.active}) {
    uint64_t address = warp.registers.wide[op.operands[0]][lane];
    if (op.opcode == Opcode::StoreGlobal) {
      grid.global.store(warp, address, words.take(warp, lane));
    } else if (op.opcode == Opcode::AddGlobal) {
      grid.global.add(warp, address, words.take(warp, lane), op.flag);
    } else {
      requireReadable(warp, address);
      grid.global.load(warp, address, words.bytes());
      words.give(warp, maskOf(lane));
    }
    requireAligned(warp, address);
  }
}

uint64_t Cluster::flagAddress(const Warp &warp, unsigned lane) const {
  requireGridWait(warp);
  uint64_t address = warp.registers.wide[warp.instruction().operands[0]][lane];
  if (address % Flags::kBytes != 0)
    warp.fail("misaligned access", "names a flag at an address that the manifest does not promise "
                                   "to be a multiple of 8");
  return address;
}

bool Cluster::takeFlag(Warp &warp) {
  warp.requireAllLanes("a wait for a flag");
  uint64_t address = flagAddress(warp, 0);
  for (unsigned lane : Bits{warp.active})
    if (flagAddress(warp, lane) != address)
      warp.fail("divergence", "waits for different flags in different lanes");
  if (!grid.global.takeFlag(warp, address, agents))
    return false;
  warp.clock.converge();
  return true;
}

void Cluster::loadShared(Context &context) {
  Warp &warp = context.warp;
  SharedMemory &shared = context.cta.shared;
  const Lanes<uint32_t> &addresses = warp.operand(0);
  Words words(warp);
  uint32_t bytes = words.bytes().size();
  forEachDistinct(
      warp.active,
      [&](Mask lanes, unsigned first) {
        uint32_t offset = shared.locate(warp, addresses[first], bytes, bytes);
        std::memcpy(words.bytes().data(),
                    shared.read(accessBy(warp, AccessKind::Load, lanes), offset, bytes), bytes);
        words.give(warp, lanes);
      },
      addresses);
}

void Cluster::storeShared(Context &context) {
  const Warp &warp = context.warp;
  SharedMemory &shared = context.cta.shared;
  Words words(warp);
  uint32_t bytes = words.bytes().size();
  for (unsigned lane : Bits{warp.active})
    shared.store(accessBy(warp, AccessKind::Store, maskOf(lane)),
                 shared.locate(warp, warp.operand(0)[lane], bytes, bytes), words.take(warp, lane));
}

void Cluster::countConflicts(const Warp &warp, unsigned position) const {
  if (grid.bankConflicts)
    *grid.bankConflicts += countBankConflicts(warp.operand(position), warp.active,
                                              static_cast<uint32_t>(warp.instruction().immediate));
}

/// The lane that gives a row's address counts as its reader.
void Cluster::loadMatrix(Context &context) {
  constexpr size_t kSide = 8;
  Warp &warp = context.warp;
  SharedMemory &shared = context.cta.shared;
  warp.requireAllLanes("ldmatrix");
  for (unsigned lane = 0; lane < kLanes; ++lane) {
    uint32_t offset = shared.locate(warp, warp.operand(0)[lane], kChunkBytes, kChunkBytes);
    std::memcpy(&warp.registers.narrow[warp.list()[lane / kSide]][lane % kSide * 4],
                shared.read(accessBy(warp, AccessKind::Load, maskOf(lane)), offset, kChunkBytes),
                kChunkBytes);
  }
}

/// Lane `8 * i + r` gives the address of row `r` of matrix `i`, and counts as its writer. Lane
/// `4 * r + c` holds that row's elements `2 * c` and `2 * c + 1`, or with `transpose` the column's.
void Cluster::storeMatrix(Context &context) {
  constexpr unsigned kSide = 8;
  const Warp &warp = context.warp;
  SharedMemory &shared = context.cta.shared;
  warp.requireAllLanes("stmatrix");
  bool transpose = warp.instruction().flag;
  for (unsigned lane = 0; lane < kSide * warp.list().size(); ++lane) {
    const Lanes<uint32_t> &fragment = warp.registers.narrow[warp.list()[lane / kSide]];
    std::array<uint16_t, kSide> elements{};
    for (unsigned index = 0; index < kSide; ++index) {
      unsigned row = transpose ? index : lane % kSide;
      unsigned column = transpose ? lane % kSide : index;
      elements[index] = fragment[4 * row + column / 2] >> column % 2 * 16;
    }
    shared.store(accessBy(warp, AccessKind::Store, maskOf(lane)),
                 shared.locate(warp, warp.operand(0)[lane], kChunkBytes, kChunkBytes),
                 std::as_bytes(std::span(elements)));
  }
}

void Cluster::storeRemote(Context &context) {
  const Warp &warp = context.warp;
  const Lanes<uint32_t> &ranks = warp.operand(0);
  const Lanes<uint32_t> &barriers = warp.operand(2);
  Words words(warp);
  uint32_t bytes = words.bytes().size();
  forEachDistinct(
      warp.active,
      [&](Mask lanes, unsigned first) {
        Cta &target = peer(warp, ranks[first]);
        uint32_t barrier = context.cta.barriers.locate(warp, barriers[first]);
        Deed landing = target.barriers.landing(warp, lanes, barrier);
        for (unsigned lane : Bits{lanes}) {
          uint32_t offset = context.cta.shared.locate(warp, warp.operand(1)[lane], bytes, bytes);
          std::memcpy(
              target.shared.write({AccessKind::RemoteStore, landing, maskOf(lane)}, offset, bytes),
              words.take(warp, lane).data(), bytes);
        }
        target.barriers.land(warp, lanes, barrier, bytes * std::popcount(lanes));
      },
      ranks, barriers);
}

void Cluster::copyAsync(Context &context) {
  const Warp &warp = context.warp;
  SharedMemory &shared = context.cta.shared;
  const Instruction &op = warp.instruction();
  auto bytes = static_cast<uint32_t>(op.immediate);
  for (unsigned lane : Bits{warp.active}) {
    uint32_t present = warp.operand(2)[lane];
    if (present > bytes)
      warp.fail("bad operand",
                concat("reads ", static_cast<int32_t>(present), " bytes in a cp.async of ", bytes));
    uint32_t offset = shared.locate(warp, warp.operand(1)[lane], bytes, bytes);
    SharedAccess access{AccessKind::Copy, context.copies.issue(lane), maskOf(lane)};
    std::span<std::byte> target(shared.write(access, offset, bytes), bytes);
    std::ranges::fill(target, std::byte{});
    if (present == 0)
      continue;
    uint64_t source = warp.registers.wide[op.operands[0]][lane];
    requireReadable(warp, source);
    grid.global.load(warp, source, target.first(present));
    if (op.flag && present < bytes)
      grid.global.requireBeforeEnd(warp, source, bytes);
    requireAligned(warp, source);
  }
}

const runtime::TensorMap &Cluster::mapOf(const Warp &warp, unsigned lane) const {
  return std::get<runtime::TensorMap>(grid.parameters[warp.operand(0)[lane]]);
}

void Cluster::loadBox(Context &context, unsigned lane) {
  const Warp &warp = context.warp;
  requireReadable(warp, mapOf(warp, lane).address);
  Box box(warp, lane, mapOf(warp, lane), grid.global);
  // A trimmed box still owns the whole buffer. The rest is filled with bytes that are NaN in every
  // format, so that any use of them shows.
  const auto &whole =
      std::get<runtime::TensorMapParameter>(grid.launch.parameters[warp.operand(0)[lane]]);
  uint32_t span = runtime::elementBytes(mapOf(warp, lane).format);
  for (int side : whole.box)
    span *= side;
  uint32_t offset = context.cta.shared.locate(warp, warp.operand(1)[lane], span, Box::kAlignment);
  uint32_t barrier = context.cta.barriers.locate(warp, warp.operand(2)[lane]);
  uint32_t ranks = warp.instruction().flag ? warp.operand(3)[lane] : maskOf(warp.rank);
  for (unsigned rank : Bits{ranks}) {
    Cta &target = peer(warp, rank);
    SharedAccess access{AccessKind::TmaLoad, target.barriers.landing(warp, maskOf(lane), barrier),
                        maskOf(lane)};
    std::byte *buffer = target.shared.write(access, offset, span);
    if (box.bytes() < span)
      std::fill_n(buffer, span, ~std::byte{});
    box.load(buffer, offset);
    target.barriers.land(warp, maskOf(lane), barrier, box.bytes());
  }
}

void Cluster::storeBox(Context &context, unsigned lane) {
  const Warp &warp = context.warp;
  SharedMemory &shared = context.cta.shared;
  requireGridWait(warp);
  Box box(warp, lane, mapOf(warp, lane), grid.global);
  uint32_t offset = shared.locate(warp, warp.operand(1)[lane], box.bytes(), Box::kAlignment);
  SharedAccess access{AccessKind::TmaStore, context.stores.issue(lane), maskOf(lane)};
  box.store(shared.read(access, offset, box.bytes()), offset, warp.instruction().flag);
}

} // namespace octile::sim
