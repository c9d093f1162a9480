// Builds the manifest from a module whose kernels are the variants of one kernel. It needs no LLVM.

#include "codegen/manifest/ManifestBuilder.h"

#include "lowering/dialects/sm90/Sm90.h"
#include "lowering/target/Target.h"
#include "runtime/Error.h"
#include "runtime/Layout.h"
#include "runtime/ManifestJson.h"

#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace octile::codegen {
namespace {

using runtime::Expr;
using Kind = Expr::Kind;

static_assert(static_cast<int>(alg::Format::I64) == static_cast<int>(runtime::Format::I64) &&
                  static_cast<int>(alg::Access::Workspace) ==
                      static_cast<int>(runtime::Access::Workspace),
              "the dialect and the manifest must number their enumerations alike");

Expr constant(int64_t value) { return {Kind::Constant, value, {}}; }
Expr apply(Kind kind, Expr lhs, Expr rhs) { return {kind, 0, {std::move(lhs), std::move(rhs)}}; }

Expr compare(arith::CmpIPredicate predicate, Expr x, Expr y) {
  // Sizes are never negative, so unsigned comparisons can be treated as signed ones.
  using enum arith::CmpIPredicate;
  if (llvm::is_contained({sgt, ugt, sge, uge}, predicate))
    std::swap(x, y);
  Kind kind = llvm::is_contained({slt, ult, sgt, ugt}, predicate) ? Kind::Less : Kind::LessEqual;
  if (predicate == eq || predicate == ne)
    kind = predicate == eq ? Kind::Equal : Kind::NotEqual;
  return apply(kind, std::move(x), std::move(y));
}

/// Describes the values of one kernel in the manifest's terms.
class KernelReader {
public:
  explicit KernelReader(alg::KernelOp kernel)
      : kernel(kernel), sizes(kernel.getOps<alg::SizeOp>()) {
    auto all = kernel.getOps<alg::TensorOp>();
    auto isWorkspace = std::mem_fn(&alg::TensorOp::isWorkspace);
    llvm::copy_if(all, std::back_inserter(tensors), std::not_fn(isWorkspace));
    llvm::copy_if(all, std::back_inserter(tensors), isWorkspace);
  }

  bool hasFailed() const { return failed; }

  runtime::Manifest signature() {
    runtime::Manifest manifest;
    manifest.kernel = kernel.getName();
    for (alg::SizeOp size : sizes)
      manifest.sizes.push_back({size.getName().str(), size.getFixed()});
    for (alg::TensorOp tensor : tensors)
      if (!tensor.isWorkspace())
        manifest.tensors.push_back(describe(tensor));
    for (alg::DivisorOp divisor : kernel.getOps<alg::DivisorOp>())
      manifest.divisors.push_back(express(divisor.getValue()));
    return manifest;
  }

  /// Adds the kernel to `manifest` as a variant, and raises alignments to what it needs.
  void addVariant(runtime::Manifest &manifest) {
    runtime::Variant &variant = manifest.variants.emplace_back();
    for (alg::WhenOp when : kernel.getOps<alg::WhenOp>()) {
      Expr condition = express(when.getCondition());
      variant.when = variant.when ? apply(Kind::And, *variant.when, condition) : condition;
    }
    for (alg::TensorOp tensor : tensors)
      if (tensor.isWorkspace())
        variant.workspace.push_back(describe(tensor));
    for (thread::LaunchOp launch : kernel.getOps<thread::LaunchOp>())
      variant.launches.push_back(describe(launch));

    for (auto [tensor, entry] :
         llvm::zip(tensors, llvm::concat<runtime::Tensor>(manifest.tensors, variant.workspace)))
      entry.alignment = std::max(entry.alignment, alignmentOf(tensor));
  }

private:
  static int alignmentOf(alg::TensorOp tensor) {
    int alignment = 1;
    for (Operation *user : tensor->getUsers()) {
      if (auto address = dyn_cast<thread::AddressOp>(user))
        alignment = std::max(alignment, static_cast<int>(address.getAlignment()));
      else if (isa<sm90::TensorMapOp>(user))
        alignment = std::max(alignment, runtime::kTmaAlignment);
    }
    return alignment;
  }

  runtime::Tensor describe(alg::TensorOp op) {
    runtime::Tensor tensor;
    tensor.name = op.getName();
    tensor.format = static_cast<runtime::Format>(op.getFormat());
    tensor.access = static_cast<runtime::Access>(op.getAccess());
    for (Value extent : op.getShape())
      tensor.shape.push_back(express(extent));
    tensor.major = static_cast<int>(op.getMajor());
    tensor.multiple = static_cast<int64_t>(op.getMultiple());
    tensor.whole = op.getWhole();
    tensor.byValue = op.getByValue();
    if (ArrayAttr inputs = op.getInPlaceAttr())
      tensor.inPlace.emplace(inputs.getAsValueRange<StringAttr>().begin(),
                             inputs.getAsValueRange<StringAttr>().end());
    return tensor;
  }

  runtime::Launch describe(thread::LaunchOp op) {
    runtime::Launch launch;
    launch.function = op.getName();
    for (Value value : op.getParameters())
      launch.parameters.push_back(parameter(value));
    launch.work = express(op.getWork());
    launch.waves = static_cast<int>(op.getWaves());
    launch.threads = static_cast<int>(op.getThreads());
    launch.cluster = static_cast<int>(op.getCluster());
    launch.sharedBytes = static_cast<int>(op.getSharedBytes());
    launch.occupancy = static_cast<int>(op.getOccupancy());
    launch.dependent = op.getDependent();
    return launch;
  }

  runtime::Parameter parameter(Value value) {
    auto numberOf = [&](Value tensor) {
      return static_cast<int>(llvm::find(tensors, alg::declarationOf(tensor)) - tensors.begin());
    };
    auto narrow = [](ArrayRef<int64_t> list) { return std::vector<int>(list.begin(), list.end()); };
    if (auto map = value.getDefiningOp<sm90::TensorMapOp>()) {
      runtime::TensorMapParameter result{numberOf(map.getTensor()), narrow(map.getAxes()),
                                         narrow(map.getBox()), static_cast<int>(map.getSwizzle()),
                                         map.getTrim()};
      if (std::vector<int> part = narrow(map.getStrided().value_or(ArrayRef<int64_t>()));
          !part.empty())
        result.strided = {part[0], part[1], part[2]};
      return result;
    }
    if (auto scalar = value.getDefiningOp<thread::ScalarOp>())
      return runtime::ScalarParameter{numberOf(scalar.getTensor())};
    if (auto address = value.getDefiningOp<thread::AddressOp>())
      return runtime::AddressParameter{numberOf(address.getTensor())};
    if (auto stride = value.getDefiningOp<thread::StrideOp>())
      return runtime::StrideParameter{numberOf(stride.getTensor()),
                                      static_cast<int>(stride.getAxis())};
    return value.getType().isInteger(32) ? runtime::ValueParameter{express(value)}
                                         : runtime::ValueParameter{refuse(value)};
  }

  Expr express(Value value) {
    APInt known;
    if (matchPattern(value, m_ConstantInt(&known)))
      return constant(known.getBitWidth() == 1 ? known.isOne() : known.getSExtValue());

    Operation *op = value.getDefiningOp();
    auto operand = [&](unsigned i) { return express(op->getOperand(i)); };
    auto binary = [&](Kind kind) { return apply(kind, operand(0), operand(1)); };
    auto logical = [&](Kind kind) {
      return value.getType().isInteger(1) ? binary(kind) : refuse(value);
    };
    return TypeSwitch<Operation *, Expr>(op)
        .Case([&](alg::SizeOp size) {
          return Expr{Kind::Size, llvm::find(sizes, size) - sizes.begin(), {}};
        })
        .Case([&](arith::AddIOp) { return binary(Kind::Add); })
        .Case([&](arith::SubIOp) { return binary(Kind::Sub); })
        .Case([&](arith::MulIOp) { return binary(Kind::Mul); })
        .Case<arith::FloorDivSIOp, arith::DivUIOp>([&](auto) { return binary(Kind::FloorDiv); })
        .Case<arith::CeilDivSIOp, arith::CeilDivUIOp>([&](auto) { return binary(Kind::CeilDiv); })
        .Case<arith::MinSIOp, arith::MinUIOp>([&](auto) { return binary(Kind::Min); })
        .Case<arith::MaxSIOp, arith::MaxUIOp>([&](auto) { return binary(Kind::Max); })
        .Case([&](arith::AndIOp) { return logical(Kind::And); })
        .Case([&](arith::OrIOp) { return logical(Kind::Or); })
        .Case([&](arith::XOrIOp) { return logical(Kind::NotEqual); })
        .Case([&](arith::ExtUIOp) { return operand(0); })
        .Case([&](arith::CmpIOp test) {
          return compare(test.getPredicate(), operand(0), operand(1));
        })
        .Case([&](arith::RemUIOp) {
          return apply(Kind::Sub, operand(0), apply(Kind::Mul, binary(Kind::FloorDiv), operand(1)));
        })
        .Case([&](arith::SelectOp) {
          Expr step = apply(Kind::Sub, operand(1), operand(2));
          return apply(Kind::Add, operand(2), apply(Kind::Mul, operand(0), step));
        })
        .Default([&](Operation *) { return refuse(value); });
  }

  Expr refuse(Value value) {
    if (!std::exchange(failed, true))
      emitError(value.getLoc()) << "the host cannot compute this '"
                                << value.getDefiningOp()->getName() << "' before a launch";
    return {};
  }

  alg::KernelOp kernel;
  SmallVector<alg::SizeOp> sizes;
  /// The arguments and then the workspace, as parameters count them.
  SmallVector<alg::TensorOp> tensors;
  bool failed = false;
};

} // namespace

std::optional<runtime::Manifest> buildSignature(ModuleOp module) {
  auto kernels = module.getOps<alg::KernelOp>();
  if (kernels.empty()) {
    emitError(module.getLoc()) << "there is no kernel to describe";
    return std::nullopt;
  }
  KernelReader reader(*kernels.begin());
  runtime::Manifest manifest = reader.signature();
  manifest.target = lowering::Target::ofKernelsIn(module).name;
  return reader.hasFailed() ? std::nullopt : std::optional(std::move(manifest));
}

std::optional<runtime::Manifest> buildManifest(ModuleOp module) {
  std::optional<runtime::Manifest> manifest = buildSignature(module);
  if (!manifest)
    return std::nullopt;
  for (alg::KernelOp kernel : module.getOps<alg::KernelOp>()) {
    KernelReader reader(kernel);
    reader.addVariant(*manifest);
    if (reader.hasFailed())
      return std::nullopt;
  }
  try {
    runtime::verifyManifest(*manifest);
  } catch (const runtime::Error &error) {
    emitError(module.getBody()->front().getLoc())
        << "this kernel cannot be launched: " << error.what();
    return std::nullopt;
  }
  return manifest;
}

} // namespace octile::codegen
