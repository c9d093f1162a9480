#include "codegen/ptxas/Spills.h"

#include "codegen/nvvm/Ptx.h"
#include "lowering/dialects/sm90/Sm90.h"
#include "lowering/support/Expressions.h"

using namespace mlir;

namespace octile::codegen {

using lowering::collect;

/// Takes one CTA off an SM, but drops the prefetches before it is down to one. Returns whether
/// there was anything to give up.
static bool makeRoom(sm90::LaunchOp launch) {
  SmallVector<sm90::PrefetchOp> prefetches = collect<sm90::PrefetchOp>(launch);
  if (launch.getOccupancy() <= 2 && !prefetches.empty()) {
    for (sm90::PrefetchOp prefetch : prefetches)
      prefetch.erase();
    return true;
  }
  if (launch.getOccupancy() == 1)
    return false;
  launch.setOccupancy(launch.getOccupancy() - 1);
  return true;
}

static bool relieveSpills(ModuleOp module, const Assembly &assembly) {
  bool relieved = false;
  for (sm90::LaunchOp launch : collect<sm90::LaunchOp>(module)) {
    bool spills = llvm::any_of(assembly.functions, [&](const FunctionReport &function) {
      return function.name == launch.getName() && function.spillBytes != 0;
    });
    if (spills && collect<sm90::WgmmaOp>(launch).empty())
      relieved |= makeRoom(launch);
  }
  return relieved;
}

llvm::Expected<Assembly> assembleWithRoom(StringRef ptxas, StringRef ptx, ModuleOp module) {
  llvm::Expected<Assembly> result = assemble(ptxas, ptx);
  OwningOpRef<ModuleOp> roomier = module.clone();
  while (result && relieveSpills(*roomier, *result)) {
    std::optional<std::string> text = emitPtx(*OwningOpRef<ModuleOp>(roomier->clone()));
    if (!text)
      return llvm::createStringError("could not compile the kernel again with more registers");
    result = assemble(ptxas, *text);
  }
  return result;
}

} // namespace octile::codegen
