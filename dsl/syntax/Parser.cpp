// A recursive-descent parser. docs/language.md has the grammar.

#include "dsl/syntax/Parser.h"

#include "dsl/kernel/Error.h"
#include "dsl/kernel/Limits.h"
#include "dsl/syntax/Lexer.h"

#include "llvm/Support/SaveAndRestore.h"

#include <charconv>
#include <set>

using llvm::StringRef;
using llvm::Twine;
using octile::dsl::syntax::Expr;

namespace octile::dsl {
namespace {

struct BinaryOperator {
  StringRef text;
  Op op;
  int precedence;
};

constexpr int kSums = 3, kTightest = 4;
constexpr std::array<BinaryOperator, 13> kOperators = {{{"or", Op::Or, 0},
                                                        {"and", Op::And, 1},
                                                        {"<", Op::Less, 2},
                                                        {"<=", Op::LessEqual, 2},
                                                        {">", Op::Greater, 2},
                                                        {">=", Op::GreaterEqual, 2},
                                                        {"==", Op::Equal, 2},
                                                        {"!=", Op::NotEqual, 2},
                                                        {"+", Op::Add, 3},
                                                        {"-", Op::Sub, 3},
                                                        {"*", Op::Mul, 4},
                                                        {"/", Op::Div, 4},
                                                        {"%", Op::Div, 4}}};

class Parser {
public:
  explicit Parser(std::vector<Token> tokens) : tokens(std::move(tokens)) {}

  syntax::File parseFile() {
    syntax::File file;
    while (peek().kind != Token::Kind::End) {
      if (accept("import"))
        file.imports.push_back(parseImport());
      else if (accept("fn"))
        file.functions.push_back(parseFunction());
      else if (accept("kernel"))
        file.kernels.push_back(parseKernel());
      else if (accept("schedule"))
        file.schedules.push_back(parseSchedule());
      else if (!accept(";"))
        throw expected("'kernel', 'schedule', 'fn' or 'import'");
    }
    return file;
  }

  syntax::File parseSchedules() {
    if (at("schedule") || at("fn") || at("kernel") || at("import"))
      return parseFile();
    syntax::Schedule schedule{{"", peek().location}, {}, {}};
    while (peek().kind != Token::Kind::End) {
      if (accept(";"))
        continue;
      if (peek().kind != Token::Kind::Name)
        throw expected("a directive");
      schedule.directives.push_back(parseDirective());
    }
    return {{}, {}, {}, {std::move(schedule)}};
  }

  syntax::Pipeline parsePipeline() {
    syntax::Pipeline pipeline;
    do
      pipeline.push_back(parseReference());
    while (accept("|"));
    return pipeline;
  }

  syntax::Setting parseSetting() {
    syntax::Name name = parseName("the name of a parameter or a tensor");
    StringRef attribute = accept(".") ? parseName("'major' or 'accumulate'").name : "";
    if (attribute.empty() && !at("="))
      return {name, "", {Expr::Kind::Name, name.location, name.name}};
    expect("=", "before the value");
    return {name, attribute, parseExpr(kSums)};
  }

  /// Gives `result`, which must have taken the whole text.
  template <typename Result>
  Result finish(Result result) const {
    if (peek().kind != Token::Kind::End)
      throw expected("nothing more");
    return result;
  }

private:
  const Token &peek(size_t ahead = 0) const {
    return tokens[std::min(position + ahead, tokens.size() - 1)];
  }
  const Token &take() { return tokens[position++]; }
  bool at(StringRef text) const { return peek().text == text; }
  bool accept(StringRef text) {
    if (!at(text))
      return false;
    ++position;
    return true;
  }

  SpecError expected(const Twine &what) const {
    const Token &token = peek();
    SpecError error(token.location, "expected " + what + ", but found " +
                                        (token.kind == Token::Kind::End ? "the end of the file"
                                                                        : quote(token.text)));
    for (StringRef word :
         {"kernel", "schedule", "fn", "import", "where", "when", "major", "multiple", "and", "or"})
      if (token.text != word && token.text.equals_insensitive(word))
        return std::move(error).note("letter case matters: write " + quote(word));
    return error;
  }

  void expect(StringRef text, const Twine &purpose) {
    if (!accept(text))
      throw expected(quote(text) + " " + purpose);
  }

  syntax::Name parseName(const Twine &what) {
    if (peek().kind != Token::Kind::Name)
      throw expected(what);
    const Token &token = take();
    return {token.text, token.location};
  }

  /// Parses items up to `close`, just after the bracket that opened them. A last comma is allowed.
  template <typename ParseItem>
  auto parseList(StringRef close, ParseItem parseItem) {
    const Token &open = tokens[position - 1];
    std::vector<decltype(parseItem())> items;
    while (!accept(close)) {
      items.push_back(parseItem());
      if (!accept(",") && !at(close))
        throw unclosed("',' or " + quote(close), open);
    }
    return items;
  }

  SpecError unclosed(const Twine &what, const Token &open) const {
    if (open.location.line == peek().location.line)
      return expected(what);
    return expected(what).note("this " + quote(open.text) + " is still open", open.location);
  }

  syntax::Name parseImport() {
    if (peek().kind != Token::Kind::String)
      throw expected("the name of a file in double quotes");
    const Token &token = take();
    return {token.text.drop_front().drop_back(), token.location};
  }

  syntax::Settings parseSettings() {
    if (!accept("<"))
      return {};
    syntax::Settings settings = parseList(">", [&] { return parseSetting(); });
    std::set<std::pair<StringRef, StringRef>> seen;
    for (const syntax::Setting &setting : settings)
      if (!seen.emplace(setting.name, setting.attribute).second)
        throw SpecError(setting.location, quote(setting.name) + " is set twice");
    return settings;
  }

  syntax::Reference parseReference() {
    syntax::Name name = parseName("the name of a kernel");
    return {name, parseSettings()};
  }

  syntax::Function parseFunction() {
    syntax::Name name = parseName("the name of the fn");
    expect("(", "before the parameters");
    auto parameters = parseList(")", [&] { return parseName("the name of a parameter"); });
    expect("=", "before the body of the fn");
    return {name, std::move(parameters), parseExpr()};
  }

  syntax::Kernel parseKernel() {
    syntax::Kernel kernel{parseName("the name of the kernel")};
    kernel.parameters = parseSettings();
    if (accept("=")) {
      kernel.pipeline = parsePipeline();
      return kernel;
    }
    expect("(", "before the inputs");
    kernel.inputs = parseList(")", [&] { return parseTensor(); });
    expect("->", "before the outputs");
    expect("(", "around the outputs");
    kernel.outputs = parseList(")", [&] { return parseTensor(); });
    const Token &open = peek();
    expect("{", "before the definitions");
    while (!accept("}")) {
      bool isWhere = at("where") && peek(1).text != "[";
      if (!isWhere && (peek().kind != Token::Kind::Name || peek(1).kind == Token::Kind::Name))
        throw unclosed("a definition, 'where' or '}'", open);
      if (isWhere) {
        do {
          take();
          kernel.conditions.push_back(parseExpr());
        } while (at(","));
      } else if (startsCall()) {
        kernel.statements.emplace_back(parseCall());
      } else {
        kernel.statements.emplace_back(parseDefinition());
      }
      if (!accept(";") && !at("}") && !peek().startsLine && !startsStatement())
        throw expected("an operator or the end of the line");
    }
    return kernel;
  }

  bool startsCall() const {
    bool assigns = peek(1).text == "=" || peek(1).text == "+=";
    return peek(1).text == "," || (assigns && peek(2).kind == Token::Kind::Name &&
                                   (peek(3).text == "(" || peek(3).text == "<"));
  }

  syntax::Call parseCall() {
    syntax::Call call;
    do
      call.results.push_back({parseName("the name of a result")});
    while (accept(","));
    bool accumulates = parseAssignment();
    for (syntax::Result &result : call.results)
      result.accumulates = accumulates;
    call.callee = parseReference();
    expect("(", "before the arguments");
    call.arguments = parseList(")", [&] { return parseExpr(); });
    if (peekOperator())
      throw lacksSubscripts(call.results.front());
    return call;
  }

  /// Returns whether it is `+=`.
  bool parseAssignment() {
    if (!at("=") && !at("+="))
      throw expected("'=' or '+='");
    return take().text == "+=";
  }

  /// Whether a statement follows on the same line, rather than an operand that lacks its operator.
  bool startsStatement() const {
    if (peek().kind != Token::Kind::Name || peek(1).text != "[")
      return at("where");
    size_t ahead = 2;
    for (int open = 1; open > 0 && peek(ahead).kind != Token::Kind::End; ++ahead)
      open += static_cast<int>(peek(ahead).text == "[") - static_cast<int>(peek(ahead).text == "]");
    return peek(ahead).text == "=" || peek(ahead).text == "+=";
  }

  syntax::Tensor parseTensor() {
    syntax::Name name = parseName("the name of a tensor");
    expect(":", "before the type of " + quote(name.name));
    syntax::Tensor tensor{name, parseName("an element type")};
    tensor.isByValue = at(",") || at(")");
    if (tensor.isByValue)
      return tensor;
    expect("[", "before the shape");
    tensor.shape = parseList("]", [&] { return parseExpr(); });
    while ((at("major") && !tensor.major) || (at("multiple") && !tensor.multiple)) {
      std::optional<Expr> &attribute = take().text == "major" ? tensor.major : tensor.multiple;
      attribute = parseExpr();
    }
    return tensor;
  }

  syntax::Definition parseDefinition() {
    syntax::Definition definition;
    definition.target = parsePrimary();
    const Expr &target = definition.target;
    if (target.kind != Expr::Kind::Access)
      throw lacksSubscripts({target.name, target.location});
    definition.accumulates = parseAssignment();
    definition.value = parseExpr();
    return definition;
  }

  syntax::Schedule parseSchedule() {
    syntax::Schedule schedule{parseName("the name of the kernel to schedule"), {}, {}};
    if (accept("when"))
      schedule.when = parseExpr();
    const Token &open = peek();
    expect("{", "before the directives");
    while (!accept("}")) {
      if (accept(";"))
        continue;
      if (peek().kind != Token::Kind::Name || at("kernel") || at("schedule") || at("fn"))
        throw unclosed("a directive or '}'", open);
      schedule.directives.push_back(parseDirective());
    }
    return schedule;
  }

  Directive parseDirective() {
    const Token &name = take();
    Directive directive{name.text.str(), name.location};
    auto atEnd = [&] { return peek().startsLine || at(";") || at("}"); };
    if (atEnd())
      return directive;
    do {
      bool hasWord = peek().kind == Token::Kind::Name;
      directive.words.push_back(hasWord ? take().text.str() : "");
      if (peek().kind == Token::Kind::Number && !(hasWord && atEnd()))
        directive.numbers.push_back(parseCount());
      else if (hasWord)
        directive.numbers.push_back(-1);
      else
        throw expected("a word or a number");
    } while (accept(","));
    if (!atEnd())
      throw expected("',' or the end of the line")
          .note("a directive looks like 'tile m 128, n 256' or 'stages 4', one on each line");
    return directive;
  }

  int64_t parseCount() {
    Expr number = parseNumber();
    if (number.kind != Expr::Kind::Integer)
      throw SpecError(number.location, "a directive takes whole numbers below 2^31");
    return static_cast<int64_t>(number.value);
  }

  const BinaryOperator *peekOperator() const {
    const auto *found = llvm::find_if(kOperators, [&](auto &known) { return at(known.text); });
    return found == kOperators.end() ? nullptr : found;
  }

  /// Parses operators that bind at least as tightly as `precedence`.
  Expr parseExpr(int precedence = 0) {
    Expr result = parseUnary();
    for (int level = kTightest; level >= precedence; --level) {
      auto continues = [&] { return peekOperator() && peekOperator()->precedence == level; };
      if (!continues())
        continue;
      Expr chain{Expr::Kind::Chain, result.location};
      chain.operands.push_back(std::move(result));
      while (continues()) {
        chain.operators.push_back({peekOperator()->op, peek().location, at("%")});
        take();
        chain.operands.push_back(parseExpr(level + 1));
      }
      result = std::move(chain);
    }
    return result;
  }

  Expr parseUnary() {
    llvm::SaveAndRestore deeper(nesting, nesting + 1);
    Location location = peek().location;
    if (nesting > kMaxNesting)
      throw SpecError(location, "this is nested more than " + Twine(kMaxNesting) + " levels deep")
          .note("give a part of it a name, as a temporary or a fn");
    if (accept("+"))
      return parseUnary();
    if (!accept("-"))
      return parsePrimary();
    Expr negation{Expr::Kind::Negate, location};
    negation.operands.push_back(parseUnary());
    return negation;
  }

  Expr parsePrimary() {
    if (peek().kind == Token::Kind::Number)
      return parseNumber();
    if (const Token &open = peek(); accept("(")) {
      Expr inner = parseExpr();
      if (!accept(")"))
        throw unclosed("an operator or ')'", open);
      return inner;
    }
    auto [name, location] = parseName("an expression");
    Expr result{Expr::Kind::Name, location, name};
    if (at("[") || at("(")) {
      bool isAccess = take().text == "[";
      result.kind = isAccess ? Expr::Kind::Access : Expr::Kind::Call;
      result.operands = parseList(isAccess ? "]" : ")", [&] { return parseExpr(); });
    }
    return result;
  }

  Expr parseNumber() {
    auto [kind, text, location, startsLine] = take();
    if (int32_t integer = 0; !text.getAsInteger(10, integer))
      return {Expr::Kind::Integer, location, text, static_cast<double>(integer)};
    float number = 0;
    auto [end, status] = std::from_chars(text.begin(), text.end(), number);
    if (end != text.end())
      throw SpecError(location, quote(text) + " is not a number")
          .note("numbers look like 128, 0.5 or 1e-6");
    if (status != std::errc())
      throw SpecError(location, quote(text) + " is outside the range of FP32")
          .note("magnitudes run from 1.4e-45 to 3.4e38");
    return {Expr::Kind::Number, location, text, number};
  }

  std::vector<Token> tokens;
  size_t position = 0;
  unsigned nesting = 0;
};

} // namespace

syntax::File parse(StringRef source, unsigned file) {
  return Parser(tokenize(source, file)).parseFile();
}

syntax::File parseSchedules(StringRef source, unsigned file) {
  return Parser(tokenize(source, file)).parseSchedules();
}

syntax::Pipeline parsePipeline(StringRef source, unsigned file) {
  Parser parser(tokenize(source, file));
  return parser.finish(parser.parsePipeline());
}

syntax::Setting parseSetting(StringRef source, unsigned file) {
  Parser parser(tokenize(source, file));
  return parser.finish(parser.parseSetting());
}

SpecError lacksSubscripts(syntax::Name target) {
  return SpecError(target.location, "a definition needs subscripts on its left")
      .note("write " + quote(target.name.str() + "[m, n] = ...") + ", or " +
            quote(target.name.str() + "[] = ...") + " for a scalar");
}

} // namespace octile::dsl
