#include "lowering/passes/thread/emit/Thread.h"

#include "lowering/target/Gpu.h"

#include <numeric>

using namespace mlir;

namespace octile::lowering {

using tile::kColumns;
using tile::kRows;
using tile::Owner;

/// Named barrier 0 is for the whole CTA.
static constexpr int64_t kRoleBarrier = 1;

static Int buildThread(Builder &builder) {
  return builder(thread::SpecialOp::create(builder, thread::Special::Thread));
}

Int buildLane(Builder &builder) { return buildThread(builder) % gpu::kLanes; }

Int makeUniform(Builder &builder, Value value) {
  return builder(
      thread::ShuffleOp::create(builder, thread::ShuffleKind::Index, value, builder.i32(0)));
}

Int makeOpaque(Builder &builder, Value value) {
  Value bits = arith::BitcastOp::create(builder, builder.getF32Type(), value);
  bits = thread::PinOp::create(builder, bits.getType(), bits).getResult(0);
  return builder(arith::BitcastOp::create(builder, builder.getI32Type(), bits));
}

Int buildWarp(Builder &builder) { return makeUniform(builder, buildThread(builder) / gpu::kLanes); }

void inOneLane(Builder &builder, function_ref<void()> body) {
  builder.when(sm90::ElectOp::create(builder), body);
}

DigitSplit::DigitSplit(tile::LayoutAttr layout, Owner owner, Point block) {
  int64_t stride = 1;
  auto take = [&](Part &part, int64_t size) {
    if (size > 1)
      part.fields.emplace_back(stride, size);
    part.count *= size;
    stride *= size;
  };
  for (unsigned axis : {kColumns, kRows}) {
    for (tile::DigitAttr digit : layout.getDigits(axis)) {
      int64_t within = std::gcd(block[axis], digit.getSize());
      block[axis] /= within;
      if (digit.getOwner() == owner) {
        take(inside, within);
        take(outside, digit.getSize() / within);
      }
    }
  }
}

Int DigitSplit::Part::of(Builder &builder, Int number) const {
  Int value = builder.i32(0);
  for (auto [stride, size] : llvm::reverse(fields))
    value = value * size + number / stride % size;
  return value;
}

int64_t DigitSplit::Part::mask() const {
  int64_t bits = 0;
  for (auto [stride, size] : fields)
    bits |= stride * (size - 1);
  return bits;
}

static Builder &atStart(Builder &builder, pipe::RoleOp role) {
  builder.setInsertionPointToStart(role.getBody());
  return builder;
}

Thread::Thread(Builder &builder, pipe::RoleOp role)
    : builder(atStart(builder, role)), role(role), lane(buildLane(builder)),
      warp(buildWarp(builder)) {}

Int Thread::offsetIn(tile::LayoutAttr layout, unsigned axis) const {
  // The digits of the columns come first in a lane's and in a warp's number.
  Int lanes = lane / (axis == kRows ? layout.getSpread(kColumns, Owner::Lane) : 1);
  Int warps = warp / (axis == kRows ? layout.getSpread(kColumns, Owner::Warp) : 1);
  Int offset = builder.i32(0);
  int64_t stride = 1;
  for (tile::DigitAttr digit : layout.getDigits(axis)) {
    if (digit.getOwner() != Owner::Register) {
      Int &number = digit.getOwner() == Owner::Lane ? lanes : warps;
      offset = offset + number % digit.getSize() * stride;
      number = number / digit.getSize();
    }
    stride *= digit.getSize();
  }
  return offset;
}

Int Thread::leads(tile::LayoutAttr layout, Point block) const {
  return (DigitSplit(layout, Owner::Lane, block).inside.of(builder, lane) |
          DigitSplit(layout, Owner::Warp, block).inside.of(builder, warp))
      .equals(0);
}

void Thread::synchronize() const {
  thread::SyncThreadsOp::create(builder, kRoleBarrier, pipe::RoleOp(role).getWarps() * gpu::kLanes);
}

Int Thread::scratch(int64_t bytes) {
  if (!buffer) {
    Builder outside(role);
    buffer = thread::AllocOp::create(outside, "reduction", 0, gpu::kVectorBytes, IntegerAttr());
  }
  buffer.setBytes(std::max<uint64_t>(buffer.getBytes(), bytes));
  return builder(buffer);
}

} // namespace octile::lowering
