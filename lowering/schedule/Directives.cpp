#include "lowering/schedule/Directives.h"

#include "lowering/dialects/tile/Tile.h"
#include "lowering/schedule/Features.h"
#include "lowering/target/Gpu.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace octile::lowering {

using tile::kColumns;
using tile::kRows;

namespace {

enum class Form : uint8_t {
  Number,  // stages 5
  Switch,  // swap off
  Along,   // cluster m 2
  Tile,    // tile m 128, n 256
  Promote, // promote every 128
};

enum class Applies : uint8_t { Always, ToMatmul, ToStream };

struct Directive {
  StringLiteral name;
  Form form;
  Applies applies;
  Field field;
  int64_t least = 0;
  int64_t most = 1;
  /// The field that takes the axis, for the form Along.
  Field axis = nullptr;

  bool appliesTo(const Problem &problem) const {
    return applies == Applies::Always || (applies == Applies::ToMatmul) == problem.isMatmul();
  }
};

constexpr int64_t kMostExtent = 1 << 16;

using enum Form;
using enum Applies;
constexpr Directive kDirectives[] = {
    {"tile", Tile, Always, &Schedule::rows, 1, kMostExtent},
    {"swap", Switch, ToMatmul, &Schedule::swap},
    {"consumers", Number, ToMatmul, &Schedule::consumers, 1, 3},
    {"chunk", Number, ToMatmul, &Schedule::chunk, gpu::kMmaColumnStep, gpu::kMmaMaxColumns},
    {"stages", Number, ToMatmul, &Schedule::stages, 2, 64},
    {"promote", Promote, ToMatmul, &Schedule::promote, gpu::kMmaDepth, kMostExtent},
    {"partials", Number, ToMatmul, &Schedule::partials, 1, 2},
    {"unroll", Number, ToMatmul, &Schedule::unroll, 1, 16},
    {"cluster", Along, ToMatmul, &Schedule::cluster, 1, gpu::kMaxCluster, &Schedule::clusterAxis},
    {"split", Number, ToMatmul, &Schedule::split, 1, gpu::kMaxCluster},
    {"stream", Switch, ToMatmul, &Schedule::stream},
    {"order", Along, Always, &Schedule::order, 0, kMostExtent, &Schedule::orderAxis},
    {"loaders", Number, ToMatmul, &Schedule::loaders, 1, 2},
    {"prefetch", Number, Always, &Schedule::prefetch, 0, 4096},
    {"async", Switch, ToMatmul, &Schedule::async},
    {"staged", Switch, ToMatmul, &Schedule::staged},
    {"overlap", Switch, ToMatmul, &Schedule::overlap},
    {"spread", Number, ToMatmul, &Schedule::spread, 0, gpu::kMmaRows},
    {"skip", Switch, ToMatmul, &Schedule::skip},
    {"preload", Switch, ToMatmul, &Schedule::preload},
    {"fuse", Switch, ToMatmul, &Schedule::fuse},
    {"walk", Switch, ToStream, &Schedule::walk},
    {"warps", Number, ToStream, &Schedule::warps, 1, 32},
    {"waves", Number, ToStream, &Schedule::waves, 1, kMostExtent},
    {"occupancy", Number, Always, &Schedule::occupancy, 1, 32},
};

/// The compiler's own indices have a dot in their names, which a directive cannot hold.
std::string spell(const Axis &axis) {
  std::string name = axis.name.str();
  std::ranges::replace(name, '.', '_');
  return name;
}

/// The line that gives `directive` its values in `schedule`.
std::string print(const Directive &directive, const Schedule &schedule, const Problem &problem) {
  int64_t value = schedule.*directive.field;
  switch (directive.form) {
  case Number:
    return formatv("{0} {1}", directive.name, value);
  case Switch:
    return formatv("{0} {1}", directive.name, value != 0 ? "on" : "off");
  case Promote:
    return value == Schedule::kNever ? "promote never" : formatv("promote every {0}", value).str();
  case Along:
    return formatv("{0} {1} {2}", directive.name, spell(problem.axes[schedule.*directive.axis]),
                   value);
  case Tile:
    break;
  }
  SmallVector<std::string> items;
  for (unsigned axis : {kRows, kColumns})
    if (problem.axes[axis].index)
      items.push_back(formatv("{0} {1}", spell(problem.axes[axis]), schedule.extent(axis)));
  if (schedule.swap)
    std::ranges::reverse(items);
  if (problem.isMatmul())
    items.push_back(formatv("{0} {1}", spell(problem.sum), gpu::kStep));
  return "tile " + llvm::join(items, ", ");
}

/// If `word` is one of `choices` but for its letter case, says so and returns true.
bool noteLetterCase(InFlightDiagnostic &error, StringRef word, ArrayRef<StringRef> choices) {
  const auto *meant = llvm::find_if(
      choices, [&](StringRef choice) { return choice != word && choice.equals_insensitive(word); });
  if (meant != choices.end())
    error.attachNote() << "letter case matters: write '" << *meant << "'";
  return meant != choices.end();
}

/// Reads one line into the overrides.
class Reader {
public:
  Reader(alg::DirectiveOp op, const Directive &directive, const Problem &problem,
         Overrides &overrides)
      : op(op), directive(directive), problem(problem), overrides(overrides),
        words(op.getWords().getAsValueRange<StringAttr>()), numbers(op.getNumbers()) {}

  LogicalResult read() {
    if (directive.form == Tile)
      return readTile();
    if (directive.form == Switch && words.empty())
      return accept(directive.field, 1);
    if (words.size() != 1)
      return misspelt();
    StringRef word = words.front();
    int64_t number = numbers.front();
    if (directive.form == Switch)
      return number < 0 && (word == "on" || word == "off")
                 ? accept(directive.field, word == "on" ? 1 : 0)
                 : misspelt();
    if (directive.form == Promote && word == "never" && number < 0)
      return accept(directive.field, Schedule::kNever);
    if (directive.form == Along) {
      FailureOr<unsigned> axis = findAxis(word);
      if (failed(axis))
        return failure();
      overrides.set(directive.axis, *axis, op);
    } else if (word != (directive.form == Promote ? "every" : "")) {
      return misspelt();
    }
    return acceptNumber(directive.field, number);
  }

private:
  LogicalResult accept(Field field, int64_t value) {
    if (overrides.get(field))
      return emitError(op.getLoc()) << "'" << directive.name << "' is given twice";
    const Target &target = Target::of(problem.launch);
    if (const Feature *lacking = findLacking(field, problem, target);
        lacking && value != lacking->off) {
      InFlightDiagnostic error = emitError(op.getLoc())
                                 << "'" << directive.name << "' needs " << lacking->name
                                 << ", which " << target.name << " lacks";
      error.attachNote() << "leave it out" << (lacking->advice.empty() ? "" : "; ")
                         << lacking->advice;
      return error;
    }
    overrides.set(field, value, op);
    return success();
  }

  LogicalResult acceptNumber(Field field, int64_t number) {
    if (number < 0)
      return misspelt();
    if (number < directive.least || number > directive.most)
      return emitError(op.getLoc()) << "'" << directive.name << "' takes " << directive.least
                                    << " to " << directive.most << ", not " << number;
    return accept(field, number);
  }

  LogicalResult misspelt() {
    Schedule example = {.rows = 128, .columns = 128};
    if (directive.form != Tile)
      example.*directive.field = std::clamp<int64_t>(2, directive.least, directive.most);
    InFlightDiagnostic error = emitError(op.getLoc())
                               << "cannot read this '" << directive.name << "'";
    if (!words.empty() && noteLetterCase(error, words.front(), {"on", "off", "every", "never"}))
      return error;
    error.attachNote() << "write it like '" << print(directive, example, problem) << "'"
                       << (directive.form == Promote ? " or 'promote never'" : "");
    return error;
  }

  FailureOr<unsigned> findAxis(StringRef word) {
    if (word.empty())
      return misspelt();
    SmallVector<std::string> names;
    for (unsigned axis : {kRows, kColumns}) {
      if (spell(problem.axes[axis]) == word)
        return axis;
      if (problem.axes[axis].index)
        names.push_back(spell(problem.axes[axis]));
    }
    InFlightDiagnostic error = emitError(op.getLoc())
                               << "'" << word << "' is not an axis of this kernel's tiles";
    if (!noteLetterCase(error, word, llvm::to_vector_of<StringRef>(names)))
      error.attachNote() << "they lie along '" << llvm::join(names, "' and '") << "'";
    return error;
  }

  LogicalResult readTile() {
    if (words.empty())
      return misspelt();
    for (auto [word, number] : llvm::zip_equal(words, numbers)) {
      if (problem.isMatmul() && word == spell(problem.sum)) {
        if (number == gpu::kStep)
          continue;
        InFlightDiagnostic error = emitError(op.getLoc())
                                   << "a stage holds " << gpu::kStep << " elements of '" << word
                                   << "', the width of the swizzle";
        error.attachNote() << "write '" << word << " " << gpu::kStep
                           << "'; 'promote' and 'stages' set how much of the sum is in flight";
        return error;
      }
      FailureOr<unsigned> axis = findAxis(word);
      if (failed(axis) ||
          failed(acceptNumber(*axis == kRows ? &Schedule::rows : &Schedule::columns, number)))
        return failure();
    }
    return success();
  }

  alg::DirectiveOp op;
  const Directive &directive;
  const Problem &problem;
  Overrides &overrides;
  SmallVector<StringRef> words;
  ArrayRef<int64_t> numbers;
};

} // namespace

FailureOr<Overrides> Overrides::parse(ArrayRef<alg::DirectiveOp> directives,
                                      const Problem &problem) {
  Overrides overrides;
  for (alg::DirectiveOp op : directives) {
    const auto *directive = llvm::find_if(
        kDirectives, [&](const Directive &known) { return known.name == op.getName(); });
    bool known = directive != std::end(kDirectives);
    if (known && directive->appliesTo(problem)) {
      if (failed(Reader(op, *directive, problem, overrides).read()))
        return failure();
      continue;
    }
    SmallVector<StringRef> names;
    for (const Directive &other : kDirectives)
      if (other.appliesTo(problem) &&
          !findLacking(other.field, problem, Target::of(problem.launch)))
        names.push_back(other.name);
    InFlightDiagnostic error = emitError(op.getLoc()) << "'" << op.getName() << "' ";
    if (known)
      error << "is for kernels " << (problem.isMatmul() ? "without" : "with") << " a matmul";
    else
      error << "is not a directive";
    if (!noteLetterCase(error, op.getName(), names))
      error.attachNote() << "this kernel takes " << llvm::join(names, ", ");
    return failure();
  }
  return overrides;
}

void Overrides::set(Field field, int64_t value, alg::DirectiveOp directive) {
  entries.push_back({field, value, directive});
}

Overrides Overrides::without(alg::DirectiveOp directive) const {
  Overrides rest = *this;
  llvm::erase_if(rest.entries, [&](const Entry &entry) { return entry.directive == directive; });
  return rest;
}

std::optional<int64_t> Overrides::get(Field field) const {
  for (const Entry &entry : entries)
    if (entry.field == field)
      return entry.value;
  return std::nullopt;
}

alg::DirectiveOp Overrides::origin(Field field) const {
  for (const Entry &entry : entries)
    if (entry.field == field)
      return entry.directive;
  return {};
}

void Overrides::impose(Schedule &schedule) const {
  for (const Entry &entry : entries)
    schedule.*entry.field = entry.value;
}

SmallVector<std::string> printDirectives(const Schedule &schedule, const Problem &problem) {
  SmallVector<std::string> lines;
  for (const Directive &directive : kDirectives) {
    bool namesAxes = directive.form == Tile || directive.form == Along;
    // Most matmuls have no such choice, and one that fuses only its weights is no case of either.
    if (directive.field == &Schedule::fuse && problem.computes() == isUnfused(problem.launch))
      continue;
    if (directive.field == &Schedule::walk && !problem.walksRows)
      continue;
    if (findLacking(directive.field, problem, *schedule.target))
      continue;
    if (directive.appliesTo(problem) && (!namesAxes || problem.axes[kColumns].index))
      lines.push_back(print(directive, schedule, problem));
  }
  return lines;
}

} // namespace octile::lowering
