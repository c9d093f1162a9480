// Builds one op for each node that a store uses. The kernel has been checked, so nothing here
// fails.

#include "dsl/alg/AlgBuilder.h"

#include "dsl/alg/Alg.h"

using namespace mlir;

namespace octile::dsl {
namespace {

static_assert(static_cast<alg::Format>(Format::I64) == alg::Format::I64 &&
              static_cast<alg::Access>(Access::Workspace) == alg::Access::Workspace);

/// In the order of Op, from Less. Only `!=` holds of a NaN.
constexpr std::array<std::pair<arith::CmpIPredicate, arith::CmpFPredicate>, 6> kPredicates = {{
    {arith::CmpIPredicate::slt, arith::CmpFPredicate::OLT},
    {arith::CmpIPredicate::sle, arith::CmpFPredicate::OLE},
    {arith::CmpIPredicate::sgt, arith::CmpFPredicate::OGT},
    {arith::CmpIPredicate::sge, arith::CmpFPredicate::OGE},
    {arith::CmpIPredicate::eq, arith::CmpFPredicate::OEQ},
    {arith::CmpIPredicate::ne, arith::CmpFPredicate::UNE},
}};

template <typename OpType>
constexpr StringRef kName = OpType::getOperationName();

/// The op for a node that needs no attribute.
StringRef plainOpFor(const Node *node) {
  bool isInteger = node->type == Type::Integer;
  switch (node->op) {
  case Op::ToNumber:
    return kName<arith::SIToFPOp>;
  case Op::Select:
    return kName<arith::SelectOp>;
  case Op::Add:
    return isInteger ? kName<arith::AddIOp> : kName<arith::AddFOp>;
  case Op::Sub:
    return isInteger ? kName<arith::SubIOp> : kName<arith::SubFOp>;
  case Op::Mul:
    return isInteger ? kName<arith::MulIOp> : kName<arith::MulFOp>;
  case Op::Div:
    return isInteger ? kName<arith::FloorDivSIOp> : kName<arith::DivFOp>;
  case Op::CeilDiv:
    return kName<arith::CeilDivSIOp>;
  case Op::And:
    return kName<arith::AndIOp>;
  case Op::Or:
    return kName<arith::OrIOp>;
  case Op::Negate:
    return kName<arith::NegFOp>;
  case Op::Abs:
    return kName<math::AbsFOp>;
  case Op::Exp:
    return kName<math::ExpOp>;
  case Op::Exp2:
    return kName<math::Exp2Op>;
  case Op::Log2:
    return kName<math::Log2Op>;
  case Op::Ceil:
    return kName<math::CeilOp>;
  case Op::Floor:
    return kName<math::FloorOp>;
  case Op::RoundEven:
    return kName<math::RoundEvenOp>;
  case Op::Sin:
    return kName<math::SinOp>;
  case Op::Cos:
    return kName<math::CosOp>;
  case Op::Sqrt:
    return kName<math::SqrtOp>;
  case Op::Rsqrt:
    return kName<math::RsqrtOp>;
  case Op::Tanh:
    return kName<math::TanhOp>;
  case Op::Erf:
    return kName<math::ErfOp>;
  default:
    llvm_unreachable("this node has an op of its own");
  }
}

class KernelBuilder {
public:
  KernelBuilder(const Kernel &kernel, Block &body, MLIRContext &context)
      : kernel(kernel), builder(&context), values(kernel.nodes.size()) {
    builder.setInsertionPointToEnd(&body);
  }

  void build(const Schedule &schedule, std::span<const std::optional<int64_t>> fixed) {
    for (auto [size, value] : llvm::zip(kernel.sizes, fixed))
      sizes.push_back(alg::SizeOp::create(builder, at(size.location), size.name,
                                          value ? builder.getI64IntegerAttr(*value) : nullptr));
    for (const Tensor &tensor : llvm::concat<const Tensor>(kernel.tensors, kernel.workspaces)) {
      auto op = alg::TensorOp::create(
          builder, at(tensor.location), static_cast<alg::Format>(tensor.format),
          static_cast<alg::Access>(tensor.access), tensor.name, emit(tensor.shape), tensor.major);
      if (tensor.multiple != 1)
        op.setMultiple(tensor.multiple);
      op.setWhole(tensor.isWhole);
      op.setByValue(tensor.isByValue);
      tensors.push_back(op);
    }

    if (schedule.when)
      alg::WhenOp::create(builder, at(schedule.location), emit(schedule.when));
    for (const Directive &directive : schedule.directives)
      alg::DirectiveOp::create(
          builder, at(directive.location), directive.name,
          builder.getStrArrayAttr(llvm::to_vector_of<StringRef>(directive.words)),
          directive.numbers);

    for (const Store &store : kernel.stores) {
      SmallVector<Value> subscripts = emit(store.subscripts);
      SmallVector<Value> conditions = emit(store.conditions);
      SmallVector<Value> points = emit(store.points);
      alg::StoreOp::create(builder, at(store.location), emit(store.value), tensors[store.tensor],
                           subscripts, conditions, store.isAtomic, points);
    }
    for (Value divisor : divisors)
      alg::DivisorOp::create(builder, divisor.getLoc(), divisor);
  }

private:
  mlir::Location at(Location location) {
    return locate(*kernel.files, location, *builder.getContext());
  }

  mlir::Type typeOf(const Node *node) {
    if (node->type == Type::Number)
      return builder.getF32Type();
    return builder.getIntegerType(node->type == Type::Truth ? 1 : 32);
  }

  SmallVector<Value> emit(const Nodes &nodes) {
    return llvm::map_to_vector(nodes, [&](const Node *node) { return emit(node); });
  }

  Value emit(const Node *node) {
    if (!values[node->id])
      values[node->id] =
          node->op == Op::Stored || node->op == Op::Round ? emitRounding(node) : emitOnce(node);
    return values[node->id];
  }

  Value emitRounding(const Node *node) {
    Value value = emit(node->operands.back());
    Format format = kernel.formatOf(node);
    if (format == Format::F32 || (node->operands.back()->op == Op::Lookup &&
                                  kernel.formatOf(node->operands.back()) == format))
      return value;
    Value &rounded = roundings[{value, format}];
    if (!rounded)
      rounded = alg::RoundOp::create(builder, at(node->location), value,
                                     static_cast<alg::Format>(format));
    return rounded;
  }

  Value emitOnce(const Node *node) {
    SmallVector<Value> operands = emit(node->operands);
    mlir::Location location = at(node->location);
    if (isComparison(node->op)) {
      auto [ofIntegers, ofNumbers] =
          kPredicates[static_cast<size_t>(node->op) - static_cast<size_t>(Op::Less)];
      if (node->operands[0]->type == Type::Integer)
        return arith::CmpIOp::create(builder, location, ofIntegers, operands[0], operands[1]);
      return arith::CmpFOp::create(builder, location, ofNumbers, operands[0], operands[1]);
    }
    if ((node->op == Op::Div || node->op == Op::CeilDiv) && node->type == Type::Integer &&
        node->operands[1]->op != Op::Constant)
      divisors.insert(operands[1]);
    switch (node->op) {
    case Op::Constant:
      if (node->type == Type::Number)
        return arith::ConstantOp::create(builder, location,
                                         builder.getFloatAttr(typeOf(node), node->value));
      return arith::ConstantOp::create(
          builder, location,
          builder.getIntegerAttr(typeOf(node), static_cast<int64_t>(node->value)));
    case Op::Size:
      return sizes[node->symbol];
    case Op::Index:
      return alg::IndexOp::create(builder, location, node->name, operands[0]);
    case Op::Clamp: {
      Value one = arith::ConstantIntOp::create(builder, location, 1, 32);
      Value last = builder.createOrFold<arith::SubIOp>(location, operands[1], one);
      Value below = arith::MinSIOp::create(builder, location, operands[0], last);
      return arith::MaxSIOp::create(builder, location, below,
                                    arith::ConstantIntOp::create(builder, location, 0, 32));
    }
    case Op::Load:
    case Op::Lookup: {
      auto load =
          alg::LoadOp::create(builder, location, tensors[node->symbol], operands, node->paddedAxes);
      load.setOld(node->op == Op::Load &&
                  kernel.tensors[node->symbol].access == Access::Accumulate);
      return load;
    }
    case Op::Sum:
    case Op::Max: {
      SmallVector<Value> over = emit(node->over);
      SmallVector<Value> within = emit(node->within);
      return alg::ReduceOp::create(builder, location,
                                   node->op == Op::Sum ? alg::Combiner::Sum : alg::Combiner::Max,
                                   operands[0], over, within, emit(node->conditions));
    }
    default:
      return builder
          .create(location, builder.getStringAttr(plainOpFor(node)), operands, typeOf(node))
          ->getResult(0);
    }
  }

  const Kernel &kernel;
  OpBuilder builder;
  SmallVector<Value> sizes, tensors, values;
  SetVector<Value> divisors;
  /// Reads of one output that differ only in their subscripts' form share an op.
  DenseMap<std::pair<Value, Format>, Value> roundings;
};

} // namespace

mlir::Location locate(const Files &files, Location location, MLIRContext &context) {
  const File &file = files[location.file];
  mlir::Location place = FileLineColLoc::get(&context, file.name, location.line, location.column);
  return file.call ? CallSiteLoc::get(place, locate(files, *file.call, context)) : place;
}

void appendAlgKernels(ModuleOp module, const Kernel &kernel,
                      std::span<const std::optional<int64_t>> fixed, DictionaryAttr hints) {
  MLIRContext &context = *module.getContext();
  context.loadDialect<alg::AlgDialect>();
  auto builder = OpBuilder::atBlockEnd(module.getBody());
  for (const Schedule &schedule : kernel.schedules) {
    auto op = alg::KernelOp::create(builder, locate(*kernel.files, kernel.location, context),
                                    kernel.name, hints);
    KernelBuilder(kernel, op.getRegion().emplaceBlock(), context).build(schedule, fixed);
  }
}

} // namespace octile::dsl
