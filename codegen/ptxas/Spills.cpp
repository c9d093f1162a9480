#include "codegen/ptxas/Spills.h"

#include "codegen/nvvm/Ptx.h"
#include "lowering/dialects/sm89/Sm89.h"
#include "lowering/dialects/sm90/Sm90.h"
#include "lowering/support/Expressions.h"
#include "lowering/target/Target.h"

using namespace mlir;

namespace octile::codegen {

using lowering::collect;

/// At an edge, a thread stores its elements one by one, and ptxas would compute all their addresses
/// first. Returns whether any such store was still free to move.
static bool separateNarrowStores(thread::LaunchOp launch) {
  launch.getContext()->loadDialect<sm89::Sm89Dialect>();
  bool separated = false;
  for (thread::StoreGlobalOp store : collect<thread::StoreGlobalOp>(launch)) {
    if (store.getBytes() > sizeof(float) ||
        isa_and_present<sm89::KeepOrderOp>(store->getPrevNode()))
      continue;
    OpBuilder builder(store);
    sm89::KeepOrderOp::create(builder, store.getLoc());
    separated = true;
  }
  return separated;
}

/// Takes one CTA off an SM, but drops the prefetches before it is down to one. Returns whether
/// there was anything to give up.
static bool makeRoom(thread::LaunchOp launch) {
  SmallVector<thread::PrefetchOp> prefetches = collect<thread::PrefetchOp>(launch);
  if (launch.getOccupancy() <= 2 && !prefetches.empty()) {
    for (thread::PrefetchOp prefetch : prefetches)
      prefetch.erase();
    return true;
  }
  if (launch.getOccupancy() == 1)
    return &lowering::Target::of(launch) == &lowering::kAda && separateNarrowStores(launch);
  launch.setOccupancy(launch.getOccupancy() - 1);
  return true;
}

/// Keeps each promotion of mma.syncs apart from the products after it, so that only one partial is
/// held. Returns whether any overlapped.
static bool separatePromotions(thread::LaunchOp launch) {
  bool moved = false;
  for (sm89::KeepOrderOp fence : collect<sm89::KeepOrderOp>(launch)) {
    if (!isa<sm89::MmaOp>(fence->getPrevNode()))
      continue;
    Operation *next = fence->getNextNode();
    while (next && !isa<thread::PinOp, sm89::KeepOrderOp>(next))
      next = next->getNextNode();
    if (isa_and_present<thread::PinOp>(next)) {
      fence->moveAfter(next);
      moved = true;
    }
  }
  return moved;
}

static bool spills(thread::LaunchOp launch, const Assembly &assembly) {
  return llvm::any_of(assembly.functions, [&](const FunctionReport &function) {
    return function.name == launch.getName() && function.spillBytes != 0;
  });
}

static bool isMatmul(thread::LaunchOp launch) {
  return !collect<sm90::WgmmaOp>(launch).empty() || !collect<sm89::MmaOp>(launch).empty();
}

static bool relieveSpills(ModuleOp module, const Assembly &assembly) {
  bool relieved = false;
  for (thread::LaunchOp launch : collect<thread::LaunchOp>(module))
    if (spills(launch, assembly))
      relieved |= isMatmul(launch) ? separatePromotions(launch) : makeRoom(launch);
  return relieved;
}

std::vector<std::pair<size_t, int64_t>> spillingMatmuls(ModuleOp module, const Assembly &assembly) {
  std::vector<std::pair<size_t, int64_t>> found;
  for (auto [variant, kernel] : llvm::enumerate(module.getOps<alg::KernelOp>()))
    for (auto [matmul, launch] :
         llvm::enumerate(llvm::filter_to_vector(collect<thread::LaunchOp>(kernel), isMatmul)))
      if (spills(launch, assembly))
        found.emplace_back(variant, matmul);
  return found;
}

static OwningOpRef<ModuleOp> withoutMatmuls(ModuleOp module) {
  OwningOpRef<ModuleOp> rest = module.clone();
  for (thread::LaunchOp launch : collect<thread::LaunchOp>(*rest))
    if (isMatmul(launch))
      launch.erase();
  return rest;
}

llvm::Expected<Assembly> assembleWithRoom(StringRef ptxas, StringRef ptx, ModuleOp module) {
  StringRef target = lowering::Target::ofKernelsIn(module).name;
  auto assembleAgain = [&](OwningOpRef<ModuleOp> copy) -> llvm::Expected<Assembly> {
    std::optional<std::string> text = emitPtx(*copy);
    if (!text)
      return llvm::createStringError("could not compile the kernel again with more registers");
    return assemble(ptxas, *text, target);
  };
  llvm::Expected<Assembly> result = assemble(ptxas, ptx, target);
  OwningOpRef<ModuleOp> roomier = module.clone();
  // Later GPUs assemble Ada's PTX themselves. One that has only just been made to fit may not
  // there.
  auto relieveLaterGpus = [&] {
    if (target != lowering::kAda.name || result->ptx == ptx)
      return false;
    std::optional<Assembly> later = expectedToOptional(assemble(ptxas, result->ptx, "sm_120"));
    return later && relieveSpills(*roomier, *later);
  };
  // Matmuls take most of the time to compile, and only Ada's can be relieved.
  bool skipsMatmuls =
      target != lowering::kAda.name && llvm::any_of(collect<thread::LaunchOp>(module), isMatmul);
  bool isChanged = false;
  while (result && (relieveSpills(*roomier, *result) || relieveLaterGpus())) {
    result = assembleAgain(skipsMatmuls ? withoutMatmuls(*roomier) : OwningOpRef(roomier->clone()));
    isChanged = true;
  }
  return result && isChanged && skipsMatmuls ? assembleAgain(std::move(roomier))
                                             : std::move(result);
}

} // namespace octile::codegen
