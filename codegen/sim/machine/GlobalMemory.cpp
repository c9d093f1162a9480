// Checks each access to global memory against its tensor's rows and their history.

#include "codegen/sim/machine/GlobalMemory.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>

namespace octile::sim {

/// Each tensor lies in the middle of a region of 2^48 bytes.
constexpr unsigned kRegionShift = 48;

GlobalMemory::Tensor::Tensor(const runtime::Tensor &declaration, const octile_tensor &view)
    : declaration(declaration), data(static_cast<std::byte *>(view.data)),
      alignment(std::max(declaration.alignment, runtime::elementBytes(declaration.format))),
      elementShift(std::countr_zero(std::max(1U, 0U + runtime::elementBytes(declaration.format)))) {
  bool isEmpty = runtime::isEmpty(view);
  if (isEmpty && declaration.access == runtime::Access::Output)
    return;
  int64_t length = view.rank ? std::max<int64_t>(view.shape[declaration.major], 1) : 1;
  rowBytes = runtime::rowBytes(declaration.format, length);
  if (isEmpty) {
    standIn.resize(rowBytes);
    data = standIn.data();
    if (declaration.access != runtime::Access::Input)
      writers.assign(rowBytes >> elementShift, kCaller);
    return;
  }
  for (int axis = 0; axis < view.rank; ++axis)
    if (axis != declaration.major && view.shape[axis] > 1 && view.strides[axis] != 0)
      axes.push_back({view.shape[axis], view.strides[axis], 0});
  std::ranges::sort(axes, std::greater(), &Axis::stride);

  int64_t rows = 1;
  int64_t span = rowBytes;
  bool overlaps = false;
  for (size_t index = axes.size(); index-- > 0;) {
    Axis &axis = axes[index];
    overlaps |= axis.stride < span;
    axis.rows = rows;
    rows *= axis.extent;
    span += (axis.extent - 1) * axis.stride;
  }
  // If rows overlap, an address does not say which one is meant, so they count as one long row.
  if (overlaps) {
    axes.clear();
    rows = 1;
    rowBytes = span;
  }
  if (declaration.access != runtime::Access::Input)
    writers.assign(rows * rowBytes >> elementShift,
                   declaration.access == runtime::Access::Accumulate ? kCaller : kNobody);
}

/// Finds the last row that starts at or before `offset`.
bool GlobalMemory::Tensor::seek(int64_t offset) {
  if (offset >= rowOffset && offset < rowOffset + rowBytes)
    return true;
  if (offset < 0)
    return false;
  rowOffset = row = 0;
  for (const Axis &axis : axes) {
    int64_t subscript = std::min((offset - rowOffset) / axis.stride, axis.extent - 1);
    rowOffset += subscript * axis.stride;
    row += subscript * axis.rows;
  }
  return true;
}

GlobalMemory::GlobalMemory(const runtime::Plan &plan) {
  for (const octile_tensor &view : plan.tensors())
    tensors.emplace_back(plan.declaration(tensors.size()), view);
}

uint64_t GlobalMemory::addressOf(size_t tensor) const {
  return ((2 * tensor + 3) << (kRegionShift - 1)) + tensors[tensor].alignment;
}

void GlobalMemory::allowUnwritten(std::string_view name) {
  for (Tensor &tensor : tensors)
    tensor.isPartial |= tensor.declaration.name == name;
}

void GlobalMemory::beginLaunch(const Program &program) {
  ++launch;
  firstCluster = cluster + 1;
  bool hasFlags = std::ranges::count(program.instructions, Opcode::FlagRaise, &Instruction::opcode);
  for (Tensor &tensor : tensors)
    if (tensor.declaration.access == runtime::Access::Workspace)
      tensor.writes.assign(hasFlags ? tensor.writers.size() : 0, {});
}

void GlobalMemory::beginCluster() {
  ++cluster;
  flags.beginCluster();
}

bool GlobalMemory::isSettled(uint64_t address) const {
  size_t index = (address >> kRegionShift) - 1;
  return index < tensors.size() && tensors[index].writtenIn + 1 < launch;
}

GlobalMemory::Place GlobalMemory::locate(const Warp &warp, uint64_t address, size_t bytes,
                                         bool isStore) {
  std::string_view verb = isStore ? "writes " : "reads ";
  size_t index = (address >> kRegionShift) - 1;
  if (index >= tensors.size())
    warp.fail("out of bounds", concat(verb, "address ", address, ", which is in no tensor"));
  Tensor &tensor = tensors[index];
  const std::string &name = tensor.declaration.name;
  if (isStore && tensor.declaration.access == runtime::Access::Input)
    warp.fail("out of bounds", concat("writes to '", name, "', which is an input"));
  if (isStore && !tensor.standIn.empty())
    warp.fail("out of bounds", concat("writes to '", name, "', which is empty"));

  if (isStore)
    tensor.writtenIn = launch;

  auto offset = static_cast<int64_t>(address - addressOf(index));
  bool found = tensor.seek(offset);
  int64_t begin = offset - tensor.rowOffset;
  int64_t end = begin + static_cast<int64_t>(bytes);
  if (!found || (end > tensor.rowBytes &&
                 (isStore || end > runtime::roundUp(tensor.rowBytes, tensor.alignment))))
    warp.fail("out of bounds",
              concat(verb, bytes, " bytes at byte ", begin, " of row ", tensor.row, " of '", name,
                     "', whose rows have ", tensor.rowBytes, " bytes"));

  end = std::min(end, tensor.rowBytes);
  if (begin >= end)
    return {tensor, 0, 0, {}};
  Place place{tensor, offset, static_cast<size_t>(end - begin), {}};
  if (!tensor.writers.empty()) {
    int64_t first = (tensor.row * tensor.rowBytes + begin) >> tensor.elementShift;
    int64_t last = (tensor.row * tensor.rowBytes + end - 1) >> tensor.elementShift;
    place.writers = std::span(tensor.writers).subspan(first, last - first + 1);
  }
  return place;
}

void GlobalMemory::checkWriters(const Warp &warp, const Place &place, std::string_view verb) const {
  for (const uint32_t &writer : place.writers) {
    if (writer == kNobody ? place.tensor.isPartial : writer < firstCluster || writer == cluster)
      continue;
    const std::vector<Event> &writes = place.tensor.writes;
    if (!writes.empty() &&
        flags.orders(writer, writes[&writer - place.tensor.writers.data()], warp))
      continue;
    int64_t offset = place.offset + ((&writer - place.writers.data()) << place.tensor.elementShift);
    warp.fail(writer == kNobody ? "never written" : "race",
              concat(verb, " byte ", offset, " of '", place.tensor.declaration.name, "', which ",
                     writer == kNobody ? "nothing has written before"
                                       : "another cluster of the same launch writes"));
  }
}

void GlobalMemory::load(const Warp &warp, uint64_t address, std::span<std::byte> out) {
  Place place = locate(warp, address, out.size(), /*isStore=*/false);
  // A `+=` tile may read more old values than it writes back, so a race on one is reported only at
  // the store.
  if (place.tensor.declaration.access != runtime::Access::Accumulate)
    checkWriters(warp, place, "reads");
  auto padding = std::copy_n(place.tensor.data + place.offset, place.bytes, out.begin());
  std::fill(padding, out.end(), ~std::byte{});
}

void GlobalMemory::requireBeforeEnd(const Warp &warp, uint64_t address, int64_t bytes) const {
  size_t index = (address >> kRegionShift) - 1;
  const Tensor &tensor = tensors[index];
  int64_t end = tensor.rowBytes;
  for (const Axis &axis : tensor.axes)
    end += (axis.extent - 1) * axis.stride;
  int64_t excess = static_cast<int64_t>(address - addressOf(index)) + bytes - end;
  if (excess > 0)
    warp.fail("out of bounds", concat("starts a cp.async of ", bytes, " bytes, of which ", excess,
                                      " lie past the end of '", tensor.declaration.name, "'"));
}

void GlobalMemory::store(const Warp &warp, uint64_t address, std::span<const std::byte> value) {
  Place place = locate(warp, address, value.size(), /*isStore=*/true);
  if (place.tensor.declaration.access == runtime::Access::Accumulate)
    checkWriters(warp, place, "adds into");
  std::ranges::fill(place.writers, cluster);
  if (!place.tensor.writes.empty())
    for (const uint32_t &writer : place.writers)
      place.tensor.writes[&writer - place.tensor.writers.data()] = warp.clock.present(warp.active);
  std::ranges::copy(value, place.tensor.data + place.offset);
}

static uint32_t addWords(uint32_t lhs, uint32_t rhs, bool isInteger) {
  auto flush = [](float x) {
    return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.F, x) : x;
  };
  return isInteger ? lhs + rhs
                   : std::bit_cast<uint32_t>(flush(flush(std::bit_cast<float>(lhs)) +
                                                   flush(std::bit_cast<float>(rhs))));
}

void GlobalMemory::add(const Warp &warp, uint64_t address, std::span<const std::byte> value,
                       bool isInteger) {
  Place place = locate(warp, address, value.size(), /*isStore=*/true);
  if (std::ranges::count(place.writers, kNobody) != 0)
    checkWriters(warp, place, "adds into");
  std::ranges::fill(place.writers, cluster);
  std::array<uint32_t, 4> totals{};
  std::array<uint32_t, 4> addends{};
  std::memcpy(totals.data(), place.tensor.data + place.offset, value.size());
  std::memcpy(addends.data(), value.data(), value.size());
  for (size_t word = 0; word < totals.size(); ++word)
    totals[word] = addWords(totals[word], addends[word], isInteger);
  std::memcpy(place.tensor.data + place.offset, totals.data(), value.size());
}

void GlobalMemory::raiseFlag(const Warp &warp, unsigned lane, uint64_t address) {
  locate(warp, address, Flags::kBytes, /*isStore=*/true);
  flags.raise(warp, lane, address, cluster);
}

bool GlobalMemory::takeFlag(Warp &warp, uint64_t address, Agents &agents) {
  locate(warp, address, Flags::kBytes, /*isStore=*/true);
  return flags.take(warp, address, agents);
}

std::string GlobalMemory::describeFlag(const Warp &warp, uint64_t address) {
  Place place = locate(warp, address, Flags::kBytes, /*isStore=*/true);
  return concat("the flag at byte ", place.offset, " of '", place.tensor.declaration.name, "'");
}

} // namespace octile::sim
