// Builds messages without LLVM, on which the runtime must not depend.

#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

namespace octile::runtime {

/// Strings and numbers, one after another.
template <typename... Parts>
std::string concat(const Parts &...parts) {
  std::string text;
  auto append = [&]<typename Part>(const Part &part) {
    if constexpr (std::is_arithmetic_v<Part>)
      text += std::to_string(part);
    else
      text += part;
  };
  (append(parts), ...);
  return text;
}

/// The string or the number that `spell` gives for each item, with `separator` between them.
template <typename Range, typename Spell = std::identity>
std::string join(const Range &items, std::string_view separator, const Spell &spell = {}) {
  std::string text;
  std::string_view before;
  for (const auto &item : items)
    text += concat(std::exchange(before, separator), std::invoke(spell, item));
  return text;
}

} // namespace octile::runtime
