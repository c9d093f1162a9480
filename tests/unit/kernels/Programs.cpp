#include "tests/unit/kernels/Programs.h"

#include "runtime/Error.h"

#include <algorithm>
#include <cctype>
#include <tuple>

namespace octile::test {
namespace {

using runtime::concat;
using Words = std::vector<std::string>;

std::string join(const Words &words, const char *separator = ", ") {
  std::string text;
  for (const std::string &word : words)
    text += (text.empty() ? "" : separator) + word;
  return text;
}

/// A subscript, and the extent of its axis.
struct Axis {
  std::string subscript;
  std::string extent;
};
using Axes = std::vector<Axis>;

/// An index in blocks of `grain`. A grain of 0 is the whole of it, which takes no axis.
Axes along(char index, int grain = 1) {
  std::string divisor = grain > 1 ? concat("/", grain) : "";
  if (grain == 0)
    return {};
  return {{index + divisor, static_cast<char>(std::toupper(index)) + divisor}};
}

Axes operator+(Axes lhs, const Axes &rhs) {
  lhs.insert(lhs.end(), rhs.begin(), rhs.end());
  return lhs;
}

std::string element(const std::string &name, const Axes &axes) {
  Words subscripts;
  for (const Axis &axis : axes)
    subscripts.push_back(axis.subscript);
  return concat(name, "[", join(subscripts), "]");
}

/// Each draw is a statement of its own, since C++ leaves the order of operands open.
class Writer {
public:
  Writer(Dice &dice, Operands operands) : dice(dice), operands(operands) {}

  Program write() {
    bool isMatmul = operands == Operands::Any || !dice.oneIn(4);
    std::string value = isMatmul ? matmul() : stream();
    store(decorate(value), isMatmul);
    return {concat(functions, "kernel drawn(", join(inputs, ",\n    "), ")\n    -> (",
                   join(outputs), ") {\n  ", join(body, "\n  "), "\n}\n"),
            isMatmul};
  }

private:
  /// Adds an argument, and returns its element. With `flip`, its last axis but one is contiguous.
  static std::string declare(Words &list, const std::string &name, const std::string &type,
                             const Axes &axes, bool flip = false) {
    Words extents;
    for (const Axis &axis : axes)
      extents.push_back(axis.extent);
    flip &= axes.size() >= 2 && extents[axes.size() - 2] != "E";
    list.push_back(concat(name, ": ", type, "[", join(extents), "]",
                          flip ? " major " + extents[axes.size() - 2].substr(0, 1) : ""));
    return element(name, axes);
  }

  std::string define(const std::string &name, const Axes &axes, const std::string &value) {
    body.push_back(concat(element(name, groups + axes), " = ", value));
    return element(name, groups + axes);
  }

  std::string call(const std::string &name, const char *definition, const std::string &argument) {
    if (functions.find("fn " + name) == std::string::npos)
      functions += concat("fn ", name, "(x) = ", definition, "\n");
    return concat(name, "(", argument, ")");
  }

  std::string silu(const std::string &x) { return call("silu", "x / (1 + exp(-x))", x); }
  std::string wideType() { return dice.pick({"bf16", "bf16", "f16", "f32"}); }

  /// The factors of an FP8 tensor whose rows lie along `row`, with its scale if it has one. The
  /// subscript `gathered` may stand in for that index.
  Words quantised(const std::string &name, const Axes &outer, char row, char column,
                  const std::string &gathered = "", std::string format = "") {
    auto rowsIn = [&](int grain) {
      Axes axes = along(row, grain);
      if (!gathered.empty() && grain != 0)
        axes.front().subscript.replace(0, 1, gathered);
      return axes;
    };
    if (format.empty())
      format = dice.pick({"e4m3", "e4m3", "e5m2"});
    Words factors = {declare(inputs, name, format, outer + rowsIn(1) + along(column))};
    if (dice.oneIn(10))
      return factors;
    int rows = dice.pick({0, 1, 1, 1, 32, 64, 128, 128});
    int columns = dice.pick({0, 0, 32, 64, 96, 128, 128, 128, 128, 128, 256});
    std::string type = dice.pick({"f32", "f32", "f32", "bf16", "e8m0"});
    factors.push_back(declare(inputs, "s" + name, type,
                              outer + rowsIn(rows) + along(column, columns), dice.oneIn(2)));
    return factors;
  }

  /// The factors of an operand that is quantised in blocks of a row.
  Words cast(const std::string &name, const Axes &outer, char row) {
    auto temporary = [&](const std::string &prefix, int block, const std::string &value) {
      std::string read = element(prefix + name, outer + along(row) + along('k', block));
      body.push_back(concat(read, " = ", value));
      return read;
    };
    std::string x = declare(inputs, name, wideType(), outer + along(row) + along('k'));
    if (dice.oneIn(4))
      x += " * " + declare(inputs, "gain_" + name, wideType(), along('k'));
    std::string peak =
        call("e4m3_scale", "select(x > 1e-30, x / 448, 1)", concat("max(abs(", x, "))"));
    std::string scale = temporary("s", dice.pick({32, 64, 128, 128}), peak);
    return {temporary("q", 1, concat("e4m3(", x, " / ", scale, ")")), scale};
  }

  /// The factors of an operand of any kind. If it has 16 bits, it has the format `wide`.
  Words operand(const std::string &name, const Axes &outer, char row, const std::string &gathered,
                const std::string &wide) {
    bool canCompute = operands == Operands::Any && gathered.empty();
    if (canCompute && wide.empty() && (outer.empty() || outer.front().subscript == "e") &&
        dice.oneIn(row == 'm' ? 1 : 5))
      return cast(name, outer, row);
    if (wide.empty() || dice.oneIn(3))
      return quantised(name, outer, row, 'k', gathered);
    if (canCompute && dice.oneIn(4))
      return {concat(wide, "(", join(quantised(name, outer, row, 'k'), " * "), ")")};
    Words factors = quantised(name, outer, row, 'k', gathered, wide);
    factors.resize(dice.oneIn(3) ? factors.size() : 1);
    return factors;
  }

  /// A low-rank product to add.
  std::string shortSum(const Axes &ofA, const Axes &ofB) {
    Axes rank = {{"r", dice.pick({"8", "16", "40", "64", "136"})}};
    std::string format = dice.pick({"bf16", "f16"});
    std::string low = declare(inputs, "low", format, ofA + along('m') + rank);
    return concat("0.5 * sum(", low, " * ", declare(inputs, "up", format, ofB + along('n') + rank),
                  ")");
  }

  std::string product(Words factors, const Words &more) {
    factors.insert(factors.end(), more.begin(), more.end());
    dice.shuffle(factors);
    return concat("sum(", join(factors, " * "), ")");
  }

  void maskRows() {
    inputs.emplace_back("rows: i32[E]");
    body.emplace_back("where m < rows[e]");
  }

  /// Now and then, a subscript that gathers the rows along `index`. Otherwise nothing.
  std::string maybeGather(char index, int64_t odds) {
    if (!dice.oneIn(odds))
      return "";
    Axis axis = along(index).front();
    std::string type = dice.pick({"i32", "i32", "i64"});
    std::string position = declare(inputs, "pick_" + axis.subscript, type, {axis});
    return dice.pick({position, position, concat("(", position, "/2)"),
                      concat("(", index, " - 3 + ", position, ")")});
  }

  std::string matmul() {
    Axes ofA;
    Axes ofB;
    switch (dice.between(0, 9)) {
    case 0:
      maskRows();
      [[fallthrough]];
    case 1:
      ofA = ofB = groups = slabs = along('e');
      break;
    case 2:
      inputs.emplace_back("begin: i32[E], end: i32[E]");
      body.emplace_back("where begin[e] <= m < end[e]");
      ofB = groups = along('e');
      rowsMix = true;
      break;
    case 3:
      inputs.emplace_back("expert: i32[M]");
      body.emplace_back(dice.pick({"where expert[m] >= 0", "where expert[m/128 * 128] >= 0"}));
      ofB = {{"expert[m/128 * 128]", "E"}};
      break;
    case 4:
      inputs.emplace_back("begin: i32[E] multiple 128, end: i32[E]");
      body.emplace_back("where begin[e] <= k < end[e]");
      groups = slabs = along('e');
      break;
    case 5:
      inputs.emplace_back("used: i32[E]");
      body.emplace_back("where used[e] >= 2");
      ofA = ofB = groups = slabs = along('e');
      break;
    default:
      break;
    }
    bool isAny = operands == Operands::Any;
    std::string wide = isAny ? dice.pick({"", "", "bf16", "bf16", "f16"}) : "";
    Words a = operand("a", ofA, 'm', maybeGather('m', rowsMix ? 2 : 4), wide);
    std::string y = product(a, operand("b", ofB, 'n', maybeGather('n', 10), wide));
    if (isAny && dice.oneIn(4))
      y += " + " + shortSum(ofA, ofB);
    y = define("y", points, y);
    if (!dice.oneIn(6))
      return y;
    std::string gate = define("gate", points, product(a, operand("w", ofB, 'n', "", wide)));
    return concat(silu(gate), " * ", y);
  }

  std::string stream() {
    if (dice.oneIn(4)) {
      groups = slabs = along('e');
      if (dice.oneIn(2))
        maskRows();
    }
    std::string x = dice.oneIn(4) ? join(quantised("x", slabs, 'm', 'n'), " * ")
                                  : declare(inputs, "x", wideType(), slabs + points);
    switch (dice.between(0, 7)) {
    case 0:
      x = concat("(", x, " - ", define("mean", along('m'), concat("sum(", x, ") / N")), ")");
      [[fallthrough]];
    case 1:
      return concat(x, " * ",
                    define("norm", along('m'), concat("rsqrt(sum(", x, " * ", x, ") / N + 1e-6)")));
    case 2:
      x = concat("exp(", x, " - ", define("top", along('m'), concat("max(", x, ")")), ")");
      return concat(x, " / ", define("total", along('m'), concat("sum(", x, ")")));
    case 3:
      return concat(x, " * ", silu(declare(inputs, "gate", wideType(), slabs + points)));
    default:
      return x;
    }
  }

  /// Adds an epilogue.
  std::string decorate(std::string value) {
    if (dice.oneIn(4))
      value += " + " + declare(inputs, "bias", wideType(), groups + along('n'));
    if (dice.oneIn(6))
      value = call("gelu", "0.5 * x * (1 + tanh(0.7978846 * (x + 0.044715 * x * x * x)))", value);
    else if (dice.oneIn(8))
      value = call("relu", "select(x > 0, x, 0)", value);
    if (dice.oneIn(6))
      value = concat("(", value, ") * ", declare(inputs, "weight", "f32", slabs + along('m')));
    if (dice.oneIn(6)) {
      bool flip = dice.oneIn(4);
      value += " + " + declare(inputs, "residual", wideType(), slabs + points, flip);
    }
    return define("z", points, value);
  }

  std::string output(const std::string &name, const std::string &type, bool transposed) {
    return declare(outputs, name, type, slabs + (transposed ? along('n') + along('m') : points));
  }

  void storeQuantised(const std::string &name, const std::string &value, bool isMatmul) {
    auto [rows, columns] = dice.pick<std::pair<int, int>>(
        {{1, 128}, {1, 128}, {1, 32}, {128, 1}, {32, 1}, {64, 64}, {128, 128}, {1, 0}, {0, 0}});
    if (rowsMix || (isMatmul && columns == 0))
      std::tie(rows, columns) = std::pair(1, 128);
    bool isE5m2 = dice.oneIn(4);
    bool isPowerOfTwo = dice.oneIn(4);
    std::string type = isPowerOfTwo && dice.oneIn(2) ? "e8m0" : "f32";
    std::string scale = declare(outputs, "s" + name, type,
                                slabs + along('m', rows) + along('n', columns), dice.oneIn(2));
    std::string peak = concat("max(abs(", value, "))");
    peak = isE5m2 ? call("e5m2_scale", "select(x > 1e-30, x / 57344, 1)", peak)
                  : call("e4m3_scale", "select(x > 1e-30, x / 448, 1)", peak);
    body.push_back(concat(scale, " = ", isPowerOfTwo ? "exp2(ceil(log2(" + peak + ")))" : peak));
    bool transposed = dice.oneIn(columns == 1 ? 2 : 8);
    body.push_back(
        concat(output(name, isE5m2 ? "e5m2" : "e4m3", transposed), " = ", value, " / ", scale));
  }

  void store(const std::string &value, bool isMatmul) {
    for (const char *name : {"d", "second"}) {
      if (dice.oneIn(isMatmul ? 4 : 2)) {
        storeQuantised(name, value, isMatmul);
      } else if (!isMatmul && dice.oneIn(8)) {
        body.push_back(concat(output(name, "e5m6", false), " = ", value));
      } else {
        const char *assign = dice.oneIn(4) ? " += " : " = ";
        bool transposed = dice.oneIn(6);
        body.push_back(concat(output(name, wideType(), transposed), assign, value));
      }
      if (!dice.oneIn(5))
        break;
    }
  }

  Dice &dice;
  Operands operands;
  std::string functions;
  Words inputs;
  Words outputs;
  Words body;
  const Axes points = along('m') + along('n');
  /// The leading axes of temporaries, and those of outputs.
  Axes groups;
  Axes slabs;
  /// Whether a block of rows can hold several experts.
  bool rowsMix = false;
};

} // namespace

Program drawProgram(Dice &dice, Operands operands) { return Writer(dice, operands).write(); }

} // namespace octile::test
