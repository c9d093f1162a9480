#include "codegen/sim/machine/WarpMma.h"

#include "codegen/sim/machine/Products.h"

namespace octile::sim {
namespace {

constexpr size_t kRows = kProductRows;
constexpr size_t kColumns = 8;
constexpr size_t kRowWords = 8;

/// Puts a matrix of 8 rows by 4 words, which is one register of each lane, into rows of 8 words.
void place(const Lanes<uint32_t> &matrix, uint32_t *corner) {
  for (size_t lane = 0; lane < kLanes; ++lane)
    corner[lane / 4 * kRowWords + lane % 4] = matrix[lane];
}

} // namespace

int64_t multiplyInWarp(Warp &warp) {
  warp.requireAllLanes("mma.sync");
  const Instruction &op = warp.instruction();
  // The list has 4 words of the rows, 2 of the columns, 4 sums, and the 4 results.
  auto word = [&](size_t index) -> Lanes<uint32_t> & {
    return warp.registers.narrow[warp.list()[index]];
  };
  std::array<uint32_t, (kRows + kColumns) * kRowWords> words{};
  uint32_t *columnWords = &words[kRows * kRowWords];
  for (size_t index = 0; index < 4; ++index)
    place(word(index), &words[index % 2 * 8 * kRowWords + index / 2 * 4]);
  for (size_t index = 0; index < 2; ++index)
    place(word(4 + index), columnWords + index * 4);

  size_t depth = kRowWords * 32 / dsl::bitWidth(op.formats[0]);
  std::array<float, kRows * kMostDepth> lhs;
  std::array<float, kColumns * kMostDepth> rhs;
  decodeElements(op.formats[0], reinterpret_cast<std::byte *>(words.data()), kRows * depth,
                 lhs.data());
  decodeElements(op.formats[1], reinterpret_cast<std::byte *>(columnWords), kColumns * depth,
                 rhs.data());

  std::array<float, kRows * kColumns> sums;
  for (unsigned index = 0; index < 4; ++index)
    for (unsigned lane = 0; lane < kLanes; ++lane)
      sums[placeOf(index, lane)] = std::bit_cast<float>(word(6 + index)[lane]);
  addProducts(sums.data(), kColumns, depth, lhs.data(), rhs.data());
  for (unsigned index = 0; index < 4; ++index)
    for (unsigned lane = 0; lane < kLanes; ++lane)
      word(10 + index)[lane] = std::bit_cast<uint32_t>(sums[placeOf(index, lane)]);
  return static_cast<int64_t>(kRows * kColumns * depth);
}

} // namespace octile::sim
