// The lexer, and its advice on characters that only look like the language's own.

#include "dsl/syntax/Lexer.h"

#include "dsl/kernel/Error.h"
#include "dsl/kernel/Limits.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/FormatVariadic.h"

#include <array>

using llvm::StringRef;

namespace octile::dsl {
namespace {

constexpr char32_t kNotUtf8 = 0xfffd;

/// Longer ones first.
constexpr std::array<StringRef, 25> kPunctuation = {
    "->", "+=", "<=", ">=", "==", "!=", "(", ")", "[", "]", "{", "}", ",",
    ":",  ";",  "=",  "+",  "-",  "*",  "/", "<", ">", "%", "|", "."};

/// Operators of other languages, and what to write instead.
constexpr std::array<std::pair<StringRef, StringRef>, 9> kForeign = {{
    {"//", "a comment starts with '#', and '/' in a subscript already rounds down"},
    {"/*", "a comment starts with '#' and ends with its line"},
    {"**", "write a power as a product, or as 'pow(x, y)'"},
    {"^", "write a power as a product, or as 'pow(x, y)'"},
    {"&&", "write 'and'"},
    {"||", "write 'or'"},
    {"?", "write 'select(condition, a, b)'"},
    {"@", "write a matmul as 'sum(a[m, k] * b[n, k])'"},
    {"-=", "write '+=' and negate the right-hand side"},
}};

struct LookAlike {
  char32_t character;
  StringRef name, ascii;
};

constexpr std::array<LookAlike, 19> kLookAlikes = {{
    {0xff0c, "full-width comma", ","},
    {0xff1a, "full-width colon", ":"},
    {0xff1b, "full-width semicolon", ";"},
    {0xff08, "full-width parenthesis", "("},
    {0xff09, "full-width parenthesis", ")"},
    {0x3001, "ideographic comma", ","},
    {0x3002, "ideographic full stop", "."},
    {0x3010, "full-width bracket", "["},
    {0x3011, "full-width bracket", "]"},
    {0x2212, "minus sign", "-"},
    {0x2013, "en dash", "-"},
    {0x2014, "em dash", "-"},
    {0x00d7, "multiplication sign", "*"},
    {0x00b7, "middle dot", "*"},
    {0x00f7, "division sign", "/"},
    {0x2264, "sign", "<="},
    {0x2265, "sign", ">="},
    {0x2260, "sign", "!="},
    {0x2192, "arrow", "->"},
}};

/// Includes the spaces that web pages and input methods leave, which nobody can see to remove.
bool isSpace(char32_t character) {
  return character == ' ' || character == '\t' || character == '\f' || character == 0xa0 ||
         (character >= 0x2000 && character <= 0x200b) || character == 0x202f ||
         character == 0x3000 || character == 0xfeff;
}

bool isNameCharacter(char character) { return llvm::isAlnum(character) || character == '_'; }

[[noreturn]] void rejectCharacter(StringRef text, Location location) {
  StringRef rest = text;
  char32_t character = takeCharacter(rest);
  std::string shown = quote(text.drop_back(rest.size()));
  std::string code = llvm::formatv("U+{0:X-4}", static_cast<uint32_t>(character));

  auto lookAlike = [&](StringRef name, StringRef ascii) {
    return SpecError(location, "unexpected " + name + " " + shown + " (" + code + ")")
        .note("write the ASCII " + quote(ascii));
  };
  for (const LookAlike &known : kLookAlikes)
    if (known.character == character)
      throw lookAlike(known.name, known.ascii);
  if (character >= 0xff01 && character <= 0xff5e)
    throw lookAlike("full-width character", std::string(1, static_cast<char>(character - 0xfee0)));
  if (character == kNotUtf8)
    throw SpecError(location, "this is not UTF-8 text").note("save the spec as UTF-8");
  if (character < ' ' || (character >= 0x7f && character < 0xa0))
    throw SpecError(location, "unexpected control character " + code);
  if (character > 0x7f)
    throw SpecError(location, "unexpected character " + shown + " (" + code + ")")
        .note("outside comments, which start with '#', a spec is ASCII");
  throw SpecError(location, "unexpected character " + shown);
}

/// Takes in any letters that follow, so that the parser can reject `128x128` as a whole.
StringRef scanNumber(StringRef text) {
  size_t end = 1;
  auto isExponentSign = [&] {
    return (text[end] == '+' || text[end] == '-') && llvm::toLower(text[end - 1]) == 'e';
  };
  while (end < text.size() && (isNameCharacter(text[end]) || text[end] == '.' || isExponentSign()))
    ++end;
  return text.take_front(end);
}

Token scanToken(StringRef text, Location location) {
  if (llvm::isDigit(text[0]) || (text[0] == '.' && text.size() > 1 && llvm::isDigit(text[1])))
    return {Token::Kind::Number, scanNumber(text), location};
  if (isNameCharacter(text[0]))
    return {Token::Kind::Name, text.take_while(isNameCharacter), location};
  if (text[0] == '"') {
    size_t end = text.find('"', 1);
    if (end == StringRef::npos)
      throw SpecError(location, "this string does not end on its line");
    return {Token::Kind::String, text.take_front(end + 1), location};
  }
  for (auto [symbol, advice] : kForeign)
    if (text.starts_with(symbol))
      throw SpecError(location, "the language has no " + quote(symbol)).note(advice);
  for (StringRef symbol : kPunctuation)
    if (text.starts_with(symbol))
      return {Token::Kind::Punctuation, symbol, location};
  rejectCharacter(text, location);
}

} // namespace

char32_t takeCharacter(StringRef &text) {
  const llvm::UTF8 *next = text.bytes_begin();
  llvm::UTF32 character = 0;
  if (llvm::convertUTF8Sequence(&next, text.bytes_end(), &character, llvm::strictConversion) !=
      llvm::conversionOK) {
    text = text.drop_front();
    return kNotUtf8;
  }
  text = text.drop_front(next - text.bytes_begin());
  return character;
}

std::vector<StringRef> splitLines(StringRef source) {
  source.consume_front("\xef\xbb\xbf");
  std::vector<StringRef> lines;
  while (true) {
    lines.push_back(source.take_until([](char byte) { return byte == '\r' || byte == '\n'; }));
    source = source.drop_front(lines.back().size());
    if (source.empty())
      return lines;
    source = source.drop_front(source.starts_with("\r\n") ? 2 : 1);
  }
}

std::vector<Token> tokenize(StringRef source, unsigned file) {
  Location end{1, 1, file};
  if (source.size() > kMaxSourceBytes)
    throw SpecError(end, "the spec has " + llvm::Twine(source.size()) + " bytes; the limit is " +
                             llvm::Twine(kMaxSourceBytes));
  if (source.starts_with("\xff\xfe") || source.starts_with("\xfe\xff") ||
      source.take_front(2).contains('\0'))
    throw SpecError(end, "this looks like UTF-16 text").note("save the spec as UTF-8");

  std::vector<Token> tokens;
  Location location{0, 1, file};
  for (StringRef line : splitLines(source)) {
    location = {location.line + 1, 1, file};
    bool startsLine = true;
    while (!line.empty() && line[0] != '#') {
      if (StringRef rest = line; isSpace(takeCharacter(rest))) {
        line = rest;
        ++location.column;
        continue;
      }
      Token &token = tokens.emplace_back(scanToken(line, location));
      token.startsLine = std::exchange(startsLine, false);
      line = line.drop_front(token.text.size());
      for (StringRef rest = token.text; !rest.empty(); takeCharacter(rest))
        ++location.column;
      end = location;
    }
  }
  tokens.push_back({Token::Kind::End, "", end, true});
  return tokens;
}

} // namespace octile::dsl
