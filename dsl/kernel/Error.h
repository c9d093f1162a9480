// A mistake in a spec. The front end throws it at the first one, and Frontend.cpp reports it.

#pragma once

#include "dsl/kernel/Location.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/Twine.h"

#include <optional>
#include <string>
#include <vector>

namespace octile::dsl {

struct SpecError {
  struct Note {
    std::string message;
    std::optional<Location> location;
  };
  Location location;
  std::string message;
  std::vector<Note> notes;

  SpecError(Location location, const llvm::Twine &message)
      : location(location), message(message.str()) {}

  SpecError &&note(const llvm::Twine &text, std::optional<Location> place = std::nullopt) && {
    notes.push_back({text.str(), place});
    return std::move(*this);
  }

  /// Notes the choice that `name` was probably meant to be, or else lists the choices, which are
  /// called `plural`.
  SpecError &&suggest(llvm::StringRef name, llvm::ArrayRef<std::string> choices,
                      llvm::StringRef plural) &&;
};

/// The work done on one file, which Limits.h bounds.
struct Budget {
  /// Throws SpecError once the steps are spent.
  void spend(size_t count, Location location);

  size_t nodes = 0, steps = 0, calls = 0;
};

/// The refusal of an expression that passes kMaxDepth.
SpecError tooDeep(Location location);

/// 'text'
std::string quote(llvm::StringRef text);

/// "1 axis", "2 axes".
std::string countOf(size_t count, llvm::StringRef singular, llvm::StringRef plural);

/// "a, b and c", cut short if it is long.
std::string listOf(llvm::ArrayRef<std::string> items);

/// The `name` of each item.
template <typename Range>
std::vector<std::string> namesOf(const Range &items) {
  std::vector<std::string> names;
  for (const auto &item : items)
    names.emplace_back(item.name);
  return names;
}

} // namespace octile::dsl
