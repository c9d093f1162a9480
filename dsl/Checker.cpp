// The checks of what surrounds a kernel's body: its signature and its schedules.

#include "dsl/Checker.h"

#include "dsl/check/Body.h"
#include "dsl/check/Expander.h"
#include "dsl/expand/Reads.h"
#include "dsl/kernel/Error.h"
#include "dsl/kernel/Limits.h"

#include "llvm/ADT/StringExtras.h"

using llvm::Twine;
using octile::dsl::syntax::Expr;

namespace octile::dsl {
namespace {

class KernelChecker {
public:
  KernelChecker(Kernel &kernel, const Functions &functions, Budget &budget)
      : kernel(kernel), functions(functions), graph(kernel, budget), algebra(graph) {}

  void run(const syntax::Kernel &source, llvm::ArrayRef<const syntax::Schedule *> schedules) {
    if (source.outputs.empty())
      throw SpecError(source.location, "kernel " + quote(source.name) + " has no output");
    for (const syntax::Tensor &input : source.inputs)
      declareTensor(input, Access::Input);
    for (const syntax::Tensor &output : source.outputs)
      declareTensor(output, Access::Output);
    expandReads(checkBody(source, functions, algebra, kernel), algebra);
    for (const syntax::Schedule *schedule : schedules)
      addSchedule(*schedule);
  }

private:
  void declareSizes(const Expr &extent) {
    auto isNamed = [&](const Size &size) { return size.name == extent.name; };
    if (extent.kind == Expr::Kind::Name && isSizeName(extent.name) &&
        llvm::none_of(kernel.sizes, isNamed)) {
      checkCount(kernel.sizes.size(), kMaxSizes, "sizes", extent.location);
      kernel.sizes.push_back({extent.name.str(), extent.location});
    }
    for (const Expr &operand : extent.operands)
      declareSizes(operand);
  }

  static void checkCount(size_t count, size_t limit, llvm::StringRef plural, Location location) {
    if (count == limit)
      throw SpecError(location, "a kernel can have at most " + Twine(limit) + " " + plural);
  }

  const Node *expandExtent(const Expr &extent) {
    const Node *length =
        Expander(graph, kernel, functions, Op::CeilDiv).expandInteger(extent, "an extent");
    if (!length->isOfSizes)
      throw SpecError(extent.location, "an extent can compare only whole numbers");
    graph.here = extent.location;
    graph.checkHostOperations(length);
    return length;
  }

  void declareTensor(const syntax::Tensor &source, Access access) {
    checkCount(kernel.tensors.size(), kMaxTensors, "tensors", source.location);
    for (const Tensor &other : kernel.tensors)
      if (other.name == source.name)
        throw SpecError(source.location, "two tensors are named " + quote(source.name))
            .note("the first is here", other.location);
    if (source.shape.size() > kMaxRank)
      throw SpecError(source.location, quote(source.name) + " has " + Twine(source.shape.size()) +
                                           " axes; the limit is " + Twine(kMaxRank));

    Tensor tensor{source.name.str(), source.location, source.format, access};
    for (const Expr &extent : source.shape) {
      declareSizes(extent);
      const Node *length = tensor.shape.emplace_back(expandExtent(extent));
      if (length->op == Op::Constant && length->value < 0)
        throw SpecError(extent.location, "an extent cannot be negative");
    }
    if (source.major)
      tensor.major = findMajorAxis(tensor, *source.major);
    else if (!tensor.shape.empty())
      tensor.major = tensor.shape.size() - 1;
    if (source.multiple) {
      if (tensor.format != Format::I32 || access != Access::Input)
        throw SpecError(source.multiple->location, "'multiple' is a promise about an i32 input");
      const Node *multiple = expandExtent(*source.multiple);
      if (multiple->op != Op::Constant || multiple->value < 1)
        throw SpecError(source.multiple->location, "'multiple' takes a positive whole number");
      tensor.multiple = static_cast<int64_t>(multiple->value);
    }
    kernel.tensors.push_back(std::move(tensor));
  }

  /// The first axis of that extent, or else the first that has blocks of it.
  unsigned findMajorAxis(const Tensor &tensor, const Expr &major) {
    const Node *named = expandExtent(major);
    for (auto [axis, length] : llvm::enumerate(tensor.shape))
      if (algebra.provesEqual(length, named))
        return axis;
    std::vector<std::string> choices;
    for (auto [axis, length] : llvm::enumerate(tensor.shape)) {
      if (llvm::is_contained(length->operands, named) && named->op == Op::Size)
        return axis;
      choices.push_back(graph.spell(length));
    }
    throw SpecError(major.location,
                    quote(tensor.name) + " has no axis of extent " + graph.spell(named))
        .suggest("", choices, "extents of its axes");
  }

  void addSchedule(const syntax::Schedule &source) {
    checkCount(kernel.schedules.size(), kMaxSchedules, "schedules", source.location);
    if (!kernel.schedules.empty() && !kernel.schedules.back().when)
      throw SpecError(source.location, "this schedule can never be used")
          .note("this one has no 'when', so it must come last", kernel.schedules.back().location);
    const Node *when = nullptr;
    if (source.when) {
      when = Expander(graph, kernel, functions).expand(*source.when).truth;
      if (!when || !when->isOfSizes)
        throw SpecError(source.when->location, "'when' needs a comparison of whole numbers")
            .note("for example, 'when M <= 16'");
      graph.here = source.when->location;
      graph.checkHostOperations(when);
    }
    kernel.schedules.push_back({source.location, when, source.directives});
  }

  Kernel &kernel;
  const Functions &functions;
  Graph graph;
  Algebra algebra;
};

} // namespace

std::vector<Kernel> checkFile(const syntax::File &file, const std::vector<std::string> &fileNames) {
  if (file.kernels.empty())
    throw SpecError({}, "the spec has no kernel")
        .note("the smallest is 'kernel copy(x: f32[N]) -> (y: f32[N]) { y[n] = x[n] }'");
  Functions functions(file.functions);

  struct Entry {
    Location location;
    std::vector<const syntax::Schedule *> schedules;
  };
  llvm::StringMap<Entry> entries;
  for (const syntax::Kernel &source : file.kernels)
    if (auto [first, isNew] = entries.try_emplace(source.name, Entry{source.location, {}}); !isNew)
      throw SpecError(source.location, "two kernels are named " + quote(source.name))
          .note("the first is here", first->second.location);
  for (const syntax::Schedule &schedule : file.schedules) {
    if (!entries.contains(schedule.name))
      throw SpecError(schedule.location,
                      "there is no kernel " + quote(schedule.name) + " to schedule")
          .suggest(schedule.name, namesOf(file.kernels), "kernels");
    entries[schedule.name].schedules.push_back(&schedule);
  }

  Budget budget;
  std::vector<Kernel> kernels(file.kernels.size());
  for (auto [kernel, source] : llvm::zip(kernels, file.kernels)) {
    kernel.name = source.name;
    kernel.files = fileNames;
    kernel.location = source.location;
    KernelChecker(kernel, functions, budget).run(source, entries[source.name].schedules);
  }
  return kernels;
}

} // namespace octile::dsl
