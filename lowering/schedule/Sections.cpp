#include "lowering/schedule/Sections.h"

#include "lowering/support/Expressions.h"
#include "lowering/support/Orders.h"

using namespace mlir;

namespace octile::lowering {

static bool hasMatmul(alg::LaunchOp launch) { return !launch.getOps<alg::ContractOp>().empty(); }

/// Whether all that it writes goes into an order. The spec does not say whether it has such
/// launches.
static bool onlySorts(alg::LaunchOp launch) {
  auto sortsLater = [&](Operation *user) {
    auto reader = user->getParentOfType<alg::LaunchOp>();
    return isa<alg::LoadOp>(user) && launch->isBeforeInBlock(reader) && onlySorts(reader);
  };
  return llvm::all_of(collect<alg::StoreOp>(launch), [&](alg::StoreOp store) {
    alg::TensorOp tensor = alg::declarationOf(store.getTensor());
    return isOrder(tensor) ||
           (tensor.isWorkspace() && llvm::any_of(tensor->getUsers(), sortsLater));
  });
}

SmallVector<alg::LaunchOp> scheduledLaunches(alg::KernelOp kernel) {
  auto launches = llvm::to_vector(kernel.getOps<alg::LaunchOp>());
  if (llvm::any_of(launches, hasMatmul))
    return llvm::filter_to_vector(launches, hasMatmul);
  return llvm::to_vector(ArrayRef(launches).drop_while(onlySorts).take_front());
}

static FailureOr<alg::LaunchOp> readSection(alg::DirectiveOp op, ArrayRef<alg::LaunchOp> launches) {
  ArrayRef<int64_t> numbers = op.getNumbers();
  if (numbers.size() != 1 || !cast<StringAttr>(op.getWords()[0]).empty()) {
    emitError(op.getLoc(), "cannot read this 'matmul'").attachNote() << "write it like 'matmul 2'";
    return failure();
  }
  int64_t count = llvm::count_if(launches, hasMatmul);
  if (numbers.front() >= 1 && numbers.front() <= count)
    return launches[numbers.front() - 1];
  emitError(op.getLoc(), "there is no matmul " + Twine(numbers.front())).attachNote()
      << count << " of this kernel's launches " << (count == 1 ? "has" : "have")
      << " one, counted from 1";
  return failure();
}

FailureOr<SmallVector<alg::DirectiveOp>> directivesOf(alg::LaunchOp launch) {
  auto kernel = launch->getParentOfType<alg::KernelOp>();
  SmallVector<alg::LaunchOp> launches = scheduledLaunches(kernel);
  SmallVector<alg::DirectiveOp> directives;
  FailureOr<alg::LaunchOp> section = launches.front();
  for (alg::DirectiveOp op : collect<alg::DirectiveOp>(kernel)) {
    if (op.getName() == kSection)
      section = readSection(op, launches);
    else if (*section == launch)
      directives.push_back(op);
    if (failed(section))
      return failure();
  }
  return directives;
}

} // namespace octile::lowering
