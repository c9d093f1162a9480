// The host's conversions, against LLVM's APFloat where it has the format.

#include "dsl/kernel/Formats.h"

#include "llvm/ADT/APFloat.h"

#include <gtest/gtest.h>

using llvm::APFloat;

namespace octile::dsl {
namespace {

const std::vector<std::pair<Format, const llvm::fltSemantics *>> kKnown = {
    {Format::E4M3, &APFloat::Float8E4M3FN()},
    {Format::E5M2, &APFloat::Float8E5M2()},
    {Format::F16, &APFloat::IEEEhalf()},
    {Format::BF16, &APFloat::BFloat()}};

TEST(Formats, DecodesEveryCode) {
  for (auto [format, semantics] : kKnown) {
    for (uint32_t bits = 0; bits < 1U << bitWidth(format); ++bits) {
      APFloat expected(*semantics, llvm::APInt(bitWidth(format), bits));
      if (expected.isNaN())
        ASSERT_TRUE(std::isnan(decode(format, bits))) << nameOf(format) << " " << bits;
      else
        ASSERT_EQ(decode(format, bits), expected.convertToFloat()) << nameOf(format) << " " << bits;
    }
  }
}

TEST(Formats, RoundsAtAndAroundEveryTie) {
  for (auto [format, semantics] : kKnown) {
    for (uint32_t bits = 0; std::isfinite(decode(format, bits + 1)); ++bits) {
      float tie = (decode(format, bits) / 2) + (decode(format, bits + 1) / 2);
      for (float value : {tie, -tie, std::nextafter(tie, 0.0F), std::nextafter(tie, HUGE_VALF)}) {
        APFloat expected(value);
        bool isInexact = false;
        expected.convert(*semantics, APFloat::rmNearestTiesToEven, &isInexact);
        ASSERT_EQ(encode(format, value), expected.bitcastToAPInt().getZExtValue())
            << nameOf(format) << " " << value;
      }
    }
  }
}

TEST(Formats, OnlyFp8Saturates) {
  EXPECT_EQ(roundTo(Format::E4M3, 1e9), 448);
  EXPECT_EQ(roundTo(Format::E4M3, -HUGE_VALF), -448);
  EXPECT_EQ(roundTo(Format::E5M2, HUGE_VALF), 57344);
  EXPECT_EQ(roundTo(Format::F16, 65520), HUGE_VALF);
  EXPECT_EQ(roundTo(Format::E5M6, -1e9), -HUGE_VALF);
}

TEST(Formats, KeepsNaN) {
  for (Format format : {Format::E4M3, Format::E5M2, Format::BF16, Format::F16, Format::F32,
                        Format::E8M0, Format::E5M6})
    EXPECT_TRUE(std::isnan(roundTo(format, NAN))) << nameOf(format);
}

TEST(Formats, E8M0IsTheNearestPowerOfTwo) {
  EXPECT_EQ(encode(Format::E8M0, 1), 127U);
  EXPECT_EQ(roundTo(Format::E8M0, 1.49F), 1);
  EXPECT_EQ(roundTo(Format::E8M0, 1.5F), 2);
  EXPECT_EQ(roundTo(Format::E8M0, -4), 4);
  EXPECT_EQ(roundTo(Format::E8M0, 0), 0x1p-127F);
  EXPECT_EQ(roundTo(Format::E8M0, 0x1p-127F), 0x1p-127F);
  EXPECT_EQ(roundTo(Format::E8M0, 0x1.7p-127F), 0x1p-127F);
  EXPECT_EQ(roundTo(Format::E8M0, 0x1.8p-127F), 0x1p-126F);
  EXPECT_EQ(roundTo(Format::E8M0, HUGE_VALF), 0x1p127F);
}

TEST(Formats, E5M6IsTheTopOfAHalf) {
  EXPECT_EQ(encode(Format::E5M6, 1), 0x3c0U);
  EXPECT_EQ(roundTo(Format::E5M6, 1 + 0x1p-6F), 1 + 0x1p-6F);
  EXPECT_EQ(roundTo(Format::E5M6, 1 + 0x1p-7F), 1);
  EXPECT_EQ(roundTo(Format::E5M6, 1 + 0x3p-7F), 1 + 0x1p-5F);
}

} // namespace
} // namespace octile::dsl
