// Integer and floating-point arithmetic, as loops over the lanes that the compiler vectorises.

#include "codegen/sim/machine/Arithmetic.h"

#include "dsl/kernel/Vectorised.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>

// These must be inlined into runArithmetic, or they are left out of its AVX2 clone.
#define INLINE [[gnu::always_inline]] inline

namespace octile::sim {
namespace {

using Word = uint32_t;

/// The only NaN that the GPU's arithmetic makes. The host's has other bits, and keeps payloads.
constexpr Word kCanonicalNan = 0x7FFFFFFF;
constexpr Word kSignBit = 0x80000000;

INLINE float asFloat(Word bits) { return std::bit_cast<float>(bits); }
INLINE Word asWord(float value) {
  return std::isnan(value) ? kCanonicalNan : std::bit_cast<Word>(value);
}

template <typename T>
INLINE Word compare(T lhs, T rhs, int64_t outcomes) {
  Word outcome = lhs < rhs ? Less : lhs == rhs ? Equal : lhs > rhs ? Greater : Unordered;
  return (outcome & static_cast<Word>(outcomes)) != 0 ? kTrue : 0;
}

/// Rounds towards zero and saturates, with NaN as 0.
template <typename T>
T toInteger(float value) {
  using Limits = std::numeric_limits<T>;
  if (std::isnan(value))
    return 0;
  if (value <= static_cast<float>(Limits::min()))
    return Limits::min();
  return value >= static_cast<float>(Limits::max()) ? Limits::max() : static_cast<T>(value);
}

/// The greater number, with +0 above -0. If just one is NaN, the result is the other.
INLINE Word greaterOf(Word lhs, Word rhs) {
  float x = asFloat(lhs);
  float y = asFloat(rhs);
  return x == y ? lhs & rhs : asWord(x > y || std::isnan(y) ? x : y);
}

INLINE Word lesserOf(Word lhs, Word rhs) {
  float x = asFloat(lhs);
  float y = asFloat(rhs);
  return x == y ? lhs | rhs : asWord(x < y || std::isnan(y) ? x : y);
}

INLINE bool eitherIsNan(Word lhs, Word rhs) { return std::isunordered(asFloat(lhs), asFloat(rhs)); }

float flushed(float value) {
  return std::fpclassify(value) == FP_SUBNORMAL ? std::copysign(0.0F, value) : value;
}

Word approximate(const Instruction &op, float value) {
  double x = op.flag ? flushed(value) : value;
  auto result = static_cast<float>(op.opcode == Opcode::Exp2         ? std::exp2(x)
                                   : op.opcode == Opcode::Log2       ? std::log2(x)
                                   : op.opcode == Opcode::Reciprocal ? 1 / x
                                                                     : 1 / std::sqrt(x));
  return asWord(op.flag ? flushed(result) : result);
}

template <typename T>
T divide(Opcode opcode, T lhs, T rhs) {
  using Signed = std::make_signed_t<T>;
  if (opcode == Opcode::DivUnsigned)
    return lhs / rhs;
  if (opcode == Opcode::RemUnsigned)
    return lhs % rhs;
  if (opcode == Opcode::CeilDivUnsigned)
    return lhs / rhs + (lhs % rhs != 0);

  auto x = static_cast<Signed>(lhs);
  auto y = static_cast<Signed>(rhs);
  // The host traps on the lowest integer over -1, where the GPU wraps.
  T quotient = y == -1 ? -lhs : static_cast<T>(x / y);
  T remainder = lhs - quotient * rhs;
  bool negative = (x < 0) != (y < 0);
  if (opcode == Opcode::FloorDivSigned)
    return quotient - (remainder != 0 && negative);
  if (opcode == Opcode::CeilDivSigned)
    return quotient + (remainder != 0 && !negative);
  return opcode == Opcode::RemSigned ? remainder : quotient;
}

/// The copy tells the compiler that the result overlaps no operand.
template <typename T, typename Function, typename... Operands>
INLINE void map(Lanes<T> &result, Function function, const Operands &...operands) {
  Lanes<T> values;
  for (unsigned lane = 0; lane < kLanes; ++lane)
    values[lane] = static_cast<T>(function(operands[lane]...));
  result = values;
}

template <typename T>
INLINE bool runInteger(const Instruction &op, Registers &file, Mask active) {
  using Signed = std::make_signed_t<T>;
  using Double = std::conditional_t<sizeof(T) == 4, int64_t, __int128_t>;
  using UnsignedDouble = std::conditional_t<sizeof(T) == 4, uint64_t, __uint128_t>;
  constexpr T kBits = 8 * sizeof(T);

  auto in = [&](unsigned index) -> Lanes<T> & { return file.get<T>(op.operands[index]); };
  auto out = [&]() -> Lanes<T> & { return file.get<T>(op.result); };
  auto narrowIn = [&]() -> Lanes<Word> & { return file.narrow[op.operands[0]]; };
  auto narrowOut = [&]() -> Lanes<Word> & { return file.narrow[op.result]; };

#define BINARY(opcode, Type, expression)                                                           \
  case Opcode::opcode:                                                                             \
    map(out(), [](Type x, Type y) { return expression; }, in(0), in(1));                           \
    break

  switch (op.opcode) {
    BINARY(Add, T, x + y);
    BINARY(Sub, T, x - y);
    BINARY(Mul, T, x * y);
    BINARY(MulHighSigned, Signed, (Double{x} * y) >> kBits);
    BINARY(MulHighUnsigned, T, (UnsignedDouble{x} * y) >> kBits);
    BINARY(MinSigned, Signed, x < y ? x : y);
    BINARY(MinUnsigned, T, x < y ? x : y);
    BINARY(MaxSigned, Signed, x > y ? x : y);
    BINARY(MaxUnsigned, T, x > y ? x : y);
    BINARY(And, T, x & y);
    BINARY(Or, T, x | y);
    BINARY(Xor, T, x ^ y);
    BINARY(ShiftLeft, T, y < kBits ? x << y : 0);
    BINARY(ShiftRightUnsigned, T, y < kBits ? x >> y : 0);
    BINARY(ShiftRightSigned, T, static_cast<Signed>(x) >> (y < kBits ? y : kBits - 1));
#undef BINARY
  case Opcode::Constant:
    out().fill(static_cast<T>(op.immediate));
    break;
  case Opcode::Copy:
  case Opcode::Move:
    if (op.opcode == Opcode::Copy || active == kAllLanes)
      out() = in(0);
    else
      for (unsigned lane : Bits{active})
        out()[lane] = in(0)[lane];
    break;
  case Opcode::Select:
    map(out(), [](Word holds, T x, T y) { return holds ? x : y; }, narrowIn(), in(1), in(2));
    break;
  case Opcode::CompareSigned:
    map(narrowOut(), [&](Signed x, Signed y) { return compare(x, y, op.immediate); }, in(0), in(1));
    break;
  case Opcode::CompareUnsigned:
    map(narrowOut(), [&](T x, T y) { return compare(x, y, op.immediate); }, in(0), in(1));
    break;
  case Opcode::SignedToFloat:
    map(narrowOut(), [](Signed x) { return asWord(static_cast<float>(x)); }, in(0));
    break;
  case Opcode::UnsignedToFloat:
    map(narrowOut(), [](T x) { return asWord(static_cast<float>(x)); }, in(0));
    break;
  case Opcode::FloatToSigned:
    map(out(), [](Word x) { return toInteger<Signed>(asFloat(x)); }, narrowIn());
    break;
  case Opcode::FloatToUnsigned:
    map(out(), [](Word x) { return toInteger<T>(asFloat(x)); }, narrowIn());
    break;
  default:
    for (unsigned lane : Bits{active}) {
      if (in(1)[lane] == 0)
        return false;
      out()[lane] = divide(op.opcode, in(0)[lane], in(1)[lane]);
    }
  }
  return true;
}

INLINE void runOther(const Instruction &op, Registers &file) {
  auto in = [&](unsigned index) -> Lanes<Word> & { return file.narrow[op.operands[index]]; };
  auto out = [&]() -> Lanes<Word> & { return file.narrow[op.result]; };

#define UNARY(opcode, expression)                                                                  \
  case Opcode::opcode:                                                                             \
    return map(out(), [&](Word x) { return expression; }, in(0))
#define BINARY(opcode, expression)                                                                 \
  case Opcode::opcode:                                                                             \
    return map(out(), [&](Word x, Word y) { return expression; }, in(0), in(1))

  dsl::Format format = op.formats[0];
  switch (op.opcode) {
    UNARY(Negate, x ^ kSignBit);
    UNARY(Abs, x & ~kSignBit);
    UNARY(Sqrt, asWord(std::sqrt(asFloat(x))));
    UNARY(Ceil, asWord(std::ceil(asFloat(x))));
    UNARY(Floor, asWord(std::floor(asFloat(x))));
    UNARY(RoundEven, asWord(std::nearbyint(asFloat(x))));
    UNARY(Unpack, std::bit_cast<Word>(dsl::decode(
                      format, (x >> op.immediate) & ((1U << dsl::bitWidth(format)) - 1))));
    BINARY(Pack, dsl::encode(format, asFloat(x)) | dsl::encode(format, asFloat(y))
                                                       << dsl::bitWidth(format));
    BINARY(AddFloat, asWord(asFloat(x) + asFloat(y)));
    BINARY(SubFloat, asWord(asFloat(x) - asFloat(y)));
    BINARY(MulFloat, asWord(asFloat(x) * asFloat(y)));
    BINARY(DivFloat, asWord(asFloat(x) / asFloat(y)));
    BINARY(MinNumber, lesserOf(x, y));
    BINARY(MaxNumber, greaterOf(x, y));
    BINARY(Minimum, eitherIsNan(x, y) ? kCanonicalNan : lesserOf(x, y));
    BINARY(Maximum, eitherIsNan(x, y) ? kCanonicalNan : greaterOf(x, y));
    BINARY(CopySign, (x & ~kSignBit) | (y & kSignBit));
    BINARY(CompareFloat, compare(asFloat(x), asFloat(y), op.immediate));
#undef UNARY
#undef BINARY
  case Opcode::Fma:
    return map(
        out(),
        [](Word x, Word y, Word z) { return asWord(std::fma(asFloat(x), asFloat(y), asFloat(z))); },
        in(0), in(1), in(2));
  case Opcode::ExtendSigned:
    return map(file.wide[op.result], [](int32_t x) { return int64_t{x}; }, in(0));
  case Opcode::ExtendUnsigned:
    return map(file.wide[op.result], [](Word x) { return x; }, in(0));
  case Opcode::Truncate:
    return map(out(), [](uint64_t x) { return x; }, file.wide[op.operands[0]]);
  default:
    return map(out(), [&](Word x) { return approximate(op, asFloat(x)); }, in(0));
  }
}

OCTILE_VECTORISED const Instruction *run(const Instruction *next, Registers &file, Mask active) {
  for (; next->opcode <= kLastArithmeticOpcode; ++next) {
    if (next->opcode > kLastIntegerOpcode)
      runOther(*next, file);
    else if (!(next->wide ? runInteger<uint64_t>(*next, file, active)
                          : runInteger<Word>(*next, file, active)))
      break;
  }
  return next;
}

} // namespace

const Instruction *runArithmetic(const Instruction *next, Registers &registers, Mask active) {
  return run(next, registers, active);
}

} // namespace octile::sim
