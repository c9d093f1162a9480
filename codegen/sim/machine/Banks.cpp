#include "codegen/sim/machine/Banks.h"

#include <algorithm>
#include <set>

namespace octile::sim {

int64_t countBankConflicts(const Lanes<uint32_t> &addresses, Mask lanes, uint32_t bytes) {
  constexpr uint32_t kBanks = 32;
  constexpr uint32_t kWordBytes = 4;
  uint32_t width = std::max(bytes / kWordBytes, 1U);
  int64_t lost = 0;
  for (unsigned first = 0; first < kLanes; first += kBanks / width) {
    std::set<uint32_t> words;
    for (unsigned lane = first; lane < first + kBanks / width; ++lane)
      if (lanes & maskOf(lane))
        words.insert(addresses[lane] / kWordBytes);
    // Accesses are aligned, so two of them share all their banks or none.
    std::array<int64_t, kBanks> cycles{};
    for (uint32_t word : words)
      ++cycles[word % kBanks];
    lost += std::max<int64_t>(std::ranges::max(cycles) - 1, 0);
  }
  return lost;
}

} // namespace octile::sim
