#include "lowering/passes/thread/emit/Memory.h"

#include "lowering/dialects/thread/Formats.h"
#include "lowering/support/Expressions.h"
#include "lowering/target/Gpu.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/Support/FormatVariadic.h"

#include <numeric>

using namespace mlir;

namespace octile::lowering {

static constexpr int64_t kWordBytes = 4;
/// An e5m6 row is always padded to a multiple of this many elements.
static constexpr int64_t kPackedRun = 8;

/// The widest instruction that can move `bytes` from a multiple of `bytes`.
static int64_t unitOf(int64_t bytes) { return std::gcd(bytes, gpu::kVectorBytes); }

/// Whether `place` is from 0 up to `extent`.
static Value isBelow(Builder &builder, Value place, Value extent) {
  return builder.createOrFold<arith::CmpIOp>(arith::CmpIPredicate::ult, place, extent);
}

/// The sign of an i32, in all its bits.
static Int signOf(Builder &builder, Value word) {
  return builder(arith::ShRSIOp::create(builder, word, builder.i32(31)));
}

/// Saturates each pair of words, which is an i64, to one.
static SmallVector<Value> narrow(Builder &builder, ArrayRef<Value> words) {
  SmallVector<Value> values;
  for (; !words.empty(); words = words.drop_front(2))
    values.push_back(signOf(builder, words[0])
                         .equals(words[1])
                         .select(words[0], signOf(builder, words[1]) ^ INT32_MAX));
  return values;
}

static SmallVector<Value> widen(Builder &builder, ValueRange values) {
  SmallVector<Value> words;
  for (Value value : values)
    words.append({value, signOf(builder, value)});
  return words;
}

VectorAccess::VectorAccess(Builder &builder, Value tensor, int64_t width)
    : builder(builder), tensor(alg::declarationOf(tensor)), width(width),
      bits(alg::bitWidth(this->tensor.getFormat())) {}

int64_t VectorAccess::widest(Value tensor, int64_t multiple) {
  alg::TensorOp declaration = alg::declarationOf(tensor);
  if (declaration.getFormat() == alg::Format::E5M6)
    return std::gcd(multiple, kPackedRun);
  // A row's padding need not be a multiple of anything.
  if (declaration.getMultiple() != 1)
    return 1;
  int64_t length = getConstantIntValue(declaration.getShape()[declaration.getMajor()]).value_or(0);
  return std::gcd(std::gcd(multiple, length),
                  gpu::kVectorBytes * 8 / alg::bitWidth(declaration.getFormat()));
}

Int VectorAccess::addressOf(ValueRange subscripts) {
  int64_t alignment = unitOf(std::max<int64_t>(1, width * bits / 8));
  Int address = builder(thread::AddressOp::create(builder, tensor, alignment));
  if (subscripts.empty())
    return address;
  for (auto [axis, subscript] : llvm::enumerate(subscripts))
    if (axis != tensor.getMajor())
      address = address + builder(subscript).widen() *
                              thread::StrideOp::create(builder, tensor, axis).getResult();
  Int place = builder(subscripts[tensor.getMajor()]).widen();
  return address + (bits % 8 == 0 ? place * (bits / 8) : place * bits / 8);
}

SmallVector<Value> VectorAccess::loadBytes(Int address, int64_t bytes, int64_t unit) {
  Type word =
      tensor.getFormat() == alg::Format::F32 ? Type(builder.getF32Type()) : builder.getI32Type();
  SmallVector<Type> types(llvm::divideCeil(unit, kWordBytes), word);
  SmallVector<Value> words;
  for (int64_t start = 0; start < bytes; start += unit) {
    ValueRange piece =
        thread::LoadGlobalOp::create(builder, types, address + start, unit).getWords();
    if (int64_t shift = start % kWordBytes * 8; shift != 0)
      words.back() = builder(words.back()) | (builder(piece.front()) << shift);
    else
      llvm::append_range(words, piece);
  }
  return words;
}

SmallVector<Value> VectorAccess::clamp(ValueRange subscripts) {
  SmallVector<Value> clamped;
  for (auto [axis, subscript, extent] : llvm::enumerate(subscripts, tensor.getShape())) {
    int64_t multiple = axis == tensor.getMajor() ? width : 1;
    clamped.push_back(builder(subscript).min((builder(extent) - 1) & -multiple).max(0));
  }
  return clamped;
}

void VectorAccess::prefetch(ValueRange subscripts) {
  thread::PrefetchOp::create(builder, addressOf(clamp(subscripts)));
}

SmallVector<Value> VectorAccess::load(ValueRange subscripts, unsigned padded) {
  if (padded == 0)
    return loadClamped(subscripts);
  Int inside = builder.i1(true);
  for (auto [axis, subscript, extent] : llvm::enumerate(subscripts, tensor.getShape()))
    if ((padded >> axis & 1) != 0)
      inside = inside & isBelow(builder, subscript, extent);
  SmallVector<Value> words;
  auto read = [&](OpBuilder &, Location) {
    words = loadClamped(subscripts);
    scf::YieldOp::create(builder, words);
  };
  auto skip = [&](OpBuilder &, Location) {
    for (Value &word : words)
      word = arith::ConstantOp::create(builder, builder.getZeroAttr(word.getType()));
    scf::YieldOp::create(builder, words);
  };
  return scf::IfOp::create(builder, inside, read, skip).getResults();
}

SmallVector<Value> VectorAccess::loadClamped(ValueRange subscripts) {
  if (tensor.getByValue()) {
    Value word = thread::ScalarOp::create(builder, tensor);
    return {alg::isInteger(tensor.getFormat())
                ? word
                : arith::BitcastOp::create(builder, builder.getF32Type(), word)};
  }
  SmallVector<Value> clamped = clamp(subscripts);
  if (int64_t bytes = width * bits / 8; width * bits % 8 == 0) {
    SmallVector<Value> words = loadBytes(addressOf(clamped), bytes, unitOf(bytes));
    if (auto multiple = static_cast<int64_t>(tensor.getMultiple()); multiple != 1)
      thread::AssertOp::create(
          builder, builder(words.front()).roundDown(multiple).equals(words.front()),
          llvm::formatv("an element of {0} is not a multiple of {1}, as it is declared to be",
                        quoteTensor(tensor), multiple)
              .str());
    return bits == 64 ? narrow(builder, words) : words;
  }
  // A lone 12-bit element lies in two bytes, and an odd one starts in the middle of the first.
  Int pair = builder(loadBytes(addressOf(clamped), 2, 1).front());
  return {clamped.empty() ? pair : pair >> ((builder(clamped[tensor.getMajor()]) & 1) * 4)};
}

void VectorAccess::store(ValueRange subscripts, ValueRange given, int64_t first, int64_t count,
                         bool add) {
  SmallVector<Value> all = bits == 64 ? widen(builder, given) : SmallVector<Value>(given);
  ValueRange words = all;
  Int address = addressOf(subscripts);
  int64_t unit = unitOf(count * bits / 8);
  for (int64_t start = first * bits / 8; start < (first + count) * bits / 8; start += unit) {
    SmallVector<Value> piece = words.slice(start / kWordBytes, llvm::divideCeil(unit, kWordBytes));
    if (unit < kWordBytes)
      piece.front() = builder(piece.front()) >> (start % kWordBytes * 8);
    if (add)
      thread::AddGlobalOp::create(builder, address + start, unit, piece);
    else
      thread::StoreGlobalOp::create(builder, address + start, unit, piece);
  }
}

Int VectorAccess::contains(ValueRange subscripts, int64_t offset) {
  Int inside = builder.i1(true);
  for (auto [axis, subscript, extent] : llvm::enumerate(subscripts, tensor.getShape())) {
    Value place = builder(subscript) + (axis == tensor.getMajor() ? offset : 0);
    inside = inside & isBelow(builder, place, extent);
  }
  return inside;
}

Value loadElement(Builder &builder, Value tensor, ValueRange subscripts, unsigned padded) {
  SmallVector<Value> words = VectorAccess(builder, tensor, 1).load(subscripts, padded);
  return thread::decode(builder, alg::declarationOf(tensor).getFormat(), words, 1).front();
}

TmaBox::TmaBox(Builder &builder, Value tensor, ValueRange subscripts, ArrayRef<int64_t> box,
               int64_t swizzle, std::optional<unsigned> trim, DenseI64ArrayAttr strided) {
  auto major = static_cast<int64_t>(alg::declarationOf(tensor).getMajor());
  SmallVector<int64_t> axes = {major};
  for (int64_t axis = std::ssize(box) - 1; axis >= 0; --axis)
    if (axis != major)
      axes.push_back(axis);
  auto extents = llvm::map_to_vector(axes, [&](int64_t axis) { return box[axis]; });
  IntegerAttr dimension =
      trim ? builder.getI64IntegerAttr(llvm::find(axes, *trim) - axes.begin()) : nullptr;
  map = sm90::TensorMapOp::create(builder, tensor, axes, extents, swizzle, dimension, strided);
  coordinates = llvm::map_to_vector(axes, [&](int64_t axis) { return subscripts[axis]; });
}

} // namespace octile::lowering
