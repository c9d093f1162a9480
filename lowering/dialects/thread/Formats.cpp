// Builds the code that converts between values in registers and their stored bits.
//
// The hardware converts two elements at a time, so most formats are handled as strings of pairs.

#include "lowering/dialects/thread/Formats.h"

#include "lowering/dialects/thread/Thread.h"

using namespace mlir;

namespace octile::thread {
namespace {

using alg::Format;

constexpr unsigned kWordBits = 32;
constexpr unsigned kFractionBits = 23;
/// The top bit of an f32's fraction. Alone, it is 2^-127.
constexpr uint32_t kHalfExponentStep = 1U << (kFractionBits - 1);

/// A 16-bit pattern in both halves of a word.
constexpr uint32_t inBothHalves(uint32_t pattern) { return pattern * 0x10001U; }

class Converter {
public:
  Converter(ImplicitLocOpBuilder &builder, Format format) : b(builder), format(format) {}

  SmallVector<Value> encode(ValueRange values) {
    unsigned width = alg::bitWidth(format);
    SmallVector<Value> words(llvm::divideCeil(values.size() * width, kWordBits));
    for (unsigned i = 0; i < values.size(); i += 2) {
      Value pair = encodePair(values[i], i + 1 < values.size() ? values[i + 1] : real(0));
      deposit(words, pair, i * width, 2 * width);
    }
    return words;
  }

  SmallVector<Value> decode(ValueRange words, unsigned count) {
    unsigned width = alg::bitWidth(format);
    SmallVector<Value> values;
    for (unsigned i = 0; i < count; i += 2)
      llvm::append_range(values, decodePair(extract(words, i * width, 2 * width)));
    values.truncate(count);
    return values;
  }

private:
  /// Merges `width` bits, which have only zeros above them, into a string of words.
  void deposit(MutableArrayRef<Value> words, Value field, unsigned offset, unsigned width) {
    unsigned index = offset / kWordBits;
    unsigned shift = offset % kWordBits;
    words[index] = shift == 0 ? field : merge(words[index], left(field, shift));
    if (shift + width > kWordBits && index + 1 < words.size())
      words[index + 1] = right(field, kWordBits - shift);
  }

  /// Brings `width` bits of a string of words to the bottom of one, with anything above them.
  Value extract(ValueRange words, unsigned offset, unsigned width) {
    unsigned index = offset / kWordBits;
    unsigned shift = offset % kWordBits;
    Value field = right(words[index], shift);
    if (shift + width > kWordBits && index + 1 < words.size())
      field = merge(field, left(words[index + 1], kWordBits - shift));
    return field;
  }

  Value encodePair(Value low, Value high) {
    if (format == Format::E8M0) {
      Value first = encodeExponent(low);
      return merge(first, left(encodeExponent(high), 8));
    }
    if (format == Format::E5M6)
      return narrowHalves(PackOp::create(b, Format::F16, low, high));
    return PackOp::create(b, format, low, high);
  }

  std::array<Value, 2> decodePair(Value pair) {
    switch (format) {
    case Format::BF16:
      return {asFloat(left(pair, 16)), asFloat(mask(pair, 0xFFFF0000))};
    case Format::E8M0:
      return {decodeExponent(left(pair, kFractionBits)),
              decodeExponent(left(pair, kFractionBits - 8))};
    case Format::E5M6: {
      Value low = mask(left(pair, 4), 0xFFF0);
      return unpack(Format::F16, merge(low, mask(left(pair, 8), 0xFFF00000)));
    }
    default:
      return unpack(format, pair);
    }
  }

  std::array<Value, 2> unpack(Format from, Value pair) {
    auto op = UnpackOp::create(b, from, pair);
    return {op.getLow(), op.getHigh()};
  }

  /// The e8m0 code of the nearest power of two.
  Value encodeExponent(Value value) {
    Value magnitude = mask(b.createOrFold<arith::BitcastOp>(b.getI32Type(), value), 0x7FFFFFFF);
    Value nearest = right(apply<arith::AddIOp>(magnitude, kHalfExponentStep), kFractionBits);
    // A subnormal's fraction has no leading 1, so it must reach three quarters to go up.
    Value isLeast = b.createOrFold<arith::CmpIOp>(arith::CmpIPredicate::ult, magnitude,
                                                  word(kHalfExponentStep * 3 / 2));
    Value code =
        b.createOrFold<arith::SelectOp>(isLeast, word(0), apply<arith::MinUIOp>(nearest, 254));
    Value isNan = b.createOrFold<arith::CmpFOp>(arith::CmpFPredicate::UNO, value, value);
    return b.createOrFold<arith::SelectOp>(isNan, word(255), code);
  }

  /// The value of the e8m0 code that lies in a word's exponent field.
  Value decodeExponent(Value bits) {
    Value power = asFloat(apply<arith::MaxUIOp>(mask(bits, 0x7F800000), kHalfExponentStep));
    // Code 255 means NaN, but has decoded to infinity. x * 0 + x makes that NaN, and keeps all
    // others.
    return math::FmaOp::create(b, power, real(0), power);
  }

  /// Rounds both halves of a word to their top 12 bits, and closes up the gaps.
  Value narrowHalves(Value halves) {
    Value odd = mask(right(halves, 4), inBothHalves(1));
    Value sum = arith::AddIOp::create(b, apply<arith::AddIOp>(halves, inBothHalves(7)), odd);
    // A NaN is 0x7FFF, the only half that rounding carries into its sign. Step it back.
    Value carried = mask(arith::XOrIOp::create(b, sum, halves), inBothHalves(0x8000));
    Value rounded = arith::SubIOp::create(b, sum, right(carried, 11));
    Value low = mask(right(rounded, 4), 0xFFF);
    return merge(low, mask(right(rounded, 8), 0xFFF000));
  }

  Value word(uint32_t bits) {
    return arith::ConstantOp::create(b, b.getI32IntegerAttr(static_cast<int32_t>(bits)));
  }
  Value real(float value) { return arith::ConstantOp::create(b, b.getF32FloatAttr(value)); }
  Value asFloat(Value bits) { return arith::BitcastOp::create(b, b.getF32Type(), bits); }

  template <typename Op>
  Value apply(Value lhs, uint32_t rhs) {
    return b.createOrFold<Op>(lhs, word(rhs));
  }
  Value left(Value bits, unsigned shift) { return apply<arith::ShLIOp>(bits, shift); }
  Value right(Value bits, unsigned shift) { return apply<arith::ShRUIOp>(bits, shift); }
  Value mask(Value bits, uint32_t kept) { return apply<arith::AndIOp>(bits, kept); }
  Value merge(Value lhs, Value rhs) { return b.createOrFold<arith::OrIOp>(lhs, rhs); }

  ImplicitLocOpBuilder &b;
  Format format;
};

} // namespace

SmallVector<Value> encode(ImplicitLocOpBuilder &builder, Format format, ValueRange values) {
  if (alg::bitWidth(format) >= kWordBits)
    return values;
  return Converter(builder, format).encode(values);
}

SmallVector<Value> decode(ImplicitLocOpBuilder &builder, Format format, ValueRange words,
                          unsigned count) {
  if (alg::bitWidth(format) >= kWordBits)
    return words.take_front(count);
  return Converter(builder, format).decode(words, count);
}

} // namespace octile::thread
