// Splits the text of a spec into tokens.

#pragma once

#include "dsl/kernel/Location.h"

#include "llvm/ADT/StringRef.h"

#include <vector>

namespace octile::dsl {

struct Token {
  enum class Kind : uint8_t { Name, Number, String, Punctuation, End };
  Kind kind = Kind::End;
  llvm::StringRef text;
  Location location;
  bool startsLine = false;
};

/// The tokens refer to `source`, and the last is an End. Throws SpecError.
std::vector<Token> tokenize(llvm::StringRef source, unsigned file);

/// The lines of `source` as locations count them: with no byte-order mark and no line ends.
std::vector<llvm::StringRef> splitLines(llvm::StringRef source);

/// Removes the first character of `text` and returns it. A byte that is not UTF-8 counts as one
/// character, U+FFFD.
char32_t takeCharacter(llvm::StringRef &text);

} // namespace octile::dsl
