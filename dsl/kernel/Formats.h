// The element formats, and their conversions on the host.

#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace octile::dsl {

/// Numbered as alg::Format and runtime::Format are, so a static_cast converts between them.
enum class Format : uint8_t { E4M3, E5M2, BF16, F16, F32, I32, E8M0, E5M6, I64 };

/// What a spec calls each format, in that order.
constexpr std::array<std::string_view, 9> kFormatNames = {"e4m3", "e5m2", "bf16", "f16", "f32",
                                                          "i32",  "e8m0", "e5m6", "i64"};

constexpr std::string_view nameOf(Format format) {
  return kFormatNames[static_cast<size_t>(format)];
}

constexpr std::optional<Format> findFormat(std::string_view name) {
  for (size_t number = 0; number < kFormatNames.size(); ++number)
    if (kFormatNames[number] == name)
      return static_cast<Format>(number);
  return std::nullopt;
}

/// The bits that one element takes in memory.
constexpr unsigned bitWidth(Format format) {
  constexpr std::array<unsigned, kFormatNames.size()> widths = {8, 8, 16, 16, 32, 32, 8, 12, 64};
  return widths[static_cast<size_t>(format)];
}

constexpr bool isFp8(Format format) { return format == Format::E4M3 || format == Format::E5M2; }
constexpr bool isInteger(Format format) { return format == Format::I32 || format == Format::I64; }

/// The number that an element holds, given its bits in the low end of `bits`. Exact for every
/// format but i32.
float decode(Format format, uint32_t bits);

/// The bits that a store of `value` leaves: rounded to nearest even, with NaN kept. FP8 and i32
/// saturate, and the others overflow to infinity. docs/language.md gives e8m0's and e5m6's rules.
uint32_t encode(Format format, float value);

/// The value that a store of `value` would read back.
inline float roundTo(Format format, float value) { return decode(format, encode(format, value)); }

} // namespace octile::dsl
