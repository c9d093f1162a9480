// The wording that many errors share.

#include "dsl/kernel/Error.h"

#include "dsl/kernel/Limits.h"

#include "llvm/ADT/StringExtras.h"

namespace octile::dsl {

void Budget::spend(size_t count, Location location) {
  steps += count;
  if (steps > kMaxSteps)
    throw SpecError(location,
                    "checking this spec takes more than " + llvm::Twine(kMaxSteps) + " steps")
        .note("look for fns, temporaries or calls that double in size at each level");
}

SpecError tooDeep(Location location) {
  return {location,
          "this expands to a chain of more than " + llvm::Twine(kMaxDepth) + " operations"};
}

std::string quote(llvm::StringRef text) { return "'" + text.str() + "'"; }

std::string countOf(size_t count, llvm::StringRef singular, llvm::StringRef plural) {
  return std::to_string(count) + " " + (count == 1 ? singular : plural).str();
}

std::string listOf(llvm::ArrayRef<std::string> items) {
  constexpr size_t kLongest = 20;
  if (items.size() > kLongest)
    return llvm::join(items.take_front(kLongest), ", ") + " and more";
  if (items.size() < 2)
    return llvm::join(items, "");
  return llvm::join(items.drop_back(), ", ") + " and " + items.back();
}

SpecError &&SpecError::suggest(llvm::StringRef name, llvm::ArrayRef<std::string> choices,
                               llvm::StringRef plural) && {
  for (const std::string &choice : choices)
    if (name.equals_insensitive(choice))
      return std::move(*this).note("letter case matters: write " + quote(choice));

  // Very short names get no suggestion, since they are one edit away from too many others.
  constexpr size_t kLongestTypo = 64;
  if (name.size() > 2 && name.size() < kLongestTypo)
    for (const std::string &choice : choices)
      if (name.edit_distance(choice, /*AllowReplacements=*/true, /*MaxEditDistance=*/1) <= 1)
        return std::move(*this).note("did you mean " + quote(choice) + "?");

  if (choices.empty())
    return std::move(*this);
  return std::move(*this).note("the " + plural + " are: " + listOf(choices));
}

} // namespace octile::dsl
