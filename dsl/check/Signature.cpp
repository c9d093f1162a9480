// The sizes, the tensors and the schedules of a kernel.

#include "dsl/check/Signature.h"

#include "dsl/kernel/Limits.h"

using llvm::Twine;
using octile::dsl::syntax::Expr;

namespace octile::dsl {
namespace {

void checkCount(size_t count, size_t limit, llvm::StringRef plural, Location location) {
  if (count == limit)
    throw SpecError(location, "a kernel can have at most " + Twine(limit) + " " + plural);
}

const Node *expandExtent(const Expr &extent, const Frame &frame, Graph &graph) {
  const Node *length = Expander(graph, frame, Op::CeilDiv).expandInteger(extent, "an extent");
  if (!length->isOfSizes)
    throw SpecError(extent.location, "an extent can compare only whole numbers");
  graph.here = extent.location;
  graph.checkHostOperations(length);
  return length;
}

class SignatureChecker {
public:
  SignatureChecker(Frame &frame, Algebra &algebra)
      : frame(frame), algebra(algebra), graph(algebra.graph), kernel(graph.kernel) {}

  void run(const syntax::Kernel &source) {
    if (source.outputs.empty())
      throw SpecError(source.location, "kernel " + quote(source.name) + " has no output");
    for (const syntax::Tensor &input : source.inputs)
      declareTensor(input, Access::Input);
    for (const syntax::Tensor &output : source.outputs)
      declareTensor(output, Access::Output);
  }

private:
  void declareSizes(const Expr &extent) {
    if (extent.kind == Expr::Kind::Name && syntax::isSizeName(extent.name) &&
        !frame.sizes.contains(extent.name)) {
      checkCount(kernel.sizes.size(), kMaxSizes, "sizes", extent.location);
      graph.here = extent.location;
      frame.sizes[extent.name] = graph.size(kernel.sizes.size());
      kernel.sizes.push_back({extent.name.str(), extent.location});
    }
    for (const Expr &operand : extent.operands)
      declareSizes(operand);
  }

  void declareTensor(const syntax::Tensor &source, Access access) {
    checkCount(kernel.tensors.size(), kMaxTensors, "tensors", source.location);
    Tensor tensor{source.name.str(), source.location, source.format(), access};
    for (const Expr &extent : source.shape)
      declareSizes(extent);
    tensor.shape = expandShape(source, frame, graph);
    tensor.isByValue = source.isByValue;
    if (source.isByValue &&
        (access != Access::Input || (tensor.format != Format::F32 && tensor.format != Format::I32)))
      throw SpecError(source.location, "only an f32 or i32 input can be passed by value")
          .note("a scalar in device memory is written " + quote(source.type.name.str() + "[]"));
    if (source.major)
      tensor.major = findMajorAxis(tensor, *source.major);
    else if (!tensor.shape.empty())
      tensor.major = tensor.shape.size() - 1;
    if (source.multiple) {
      if (tensor.format != Format::I32 || access != Access::Input)
        throw SpecError(source.multiple->location, "'multiple' is a promise about an i32 input");
      const Node *multiple = expandExtent(*source.multiple, frame, graph);
      if (multiple->op != Op::Constant || multiple->value < 1)
        throw SpecError(source.multiple->location, "'multiple' takes a positive whole number");
      tensor.multiple = static_cast<int64_t>(multiple->value);
    }
    kernel.tensors.push_back(std::move(tensor));
  }

  /// The first axis of that extent, or else the first that has blocks of it.
  unsigned findMajorAxis(const Tensor &tensor, const Expr &major) {
    const Node *named = expandExtent(major, frame, graph);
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

  Frame &frame;
  Algebra &algebra;
  Graph &graph;
  Kernel &kernel;
};

} // namespace

Nodes expandShape(const syntax::Tensor &tensor, const Frame &frame, Graph &graph) {
  if (tensor.shape.size() > kMaxRank)
    throw SpecError(tensor.location, quote(tensor.name) + " has " + Twine(tensor.shape.size()) +
                                         " axes; the limit is " + Twine(kMaxRank));
  Nodes shape;
  for (const Expr &extent : tensor.shape) {
    const Node *length = shape.emplace_back(expandExtent(extent, frame, graph));
    if (length->op == Op::Constant && length->value < 0)
      throw SpecError(extent.location, "an extent cannot be negative");
  }
  return shape;
}

void checkSignature(const syntax::Kernel &source, Frame &frame, Algebra &algebra) {
  SignatureChecker(frame, algebra).run(source);
}

void checkSchedules(llvm::ArrayRef<syntax::Schedule> schedules, const Frame &frame, Graph &graph) {
  std::vector<Schedule> &checked = graph.kernel.schedules;
  for (const syntax::Schedule &source : schedules) {
    checkCount(checked.size(), kMaxSchedules, "schedules", source.location);
    if (!checked.empty() && !checked.back().when)
      throw SpecError(source.location, "this schedule can never be used")
          .note("this one has no 'when', so it must come last", checked.back().location);
    const Node *when = nullptr;
    if (source.when) {
      when = Expander(graph, frame).expand(*source.when).truth;
      if (!when || !when->isOfSizes)
        throw SpecError(source.when->location, "'when' needs a comparison of whole numbers")
            .note("for example, 'when M <= 16'");
      graph.here = source.when->location;
      graph.checkHostOperations(when);
    }
    checked.push_back({source.location, when, source.directives});
  }
}

} // namespace octile::dsl
