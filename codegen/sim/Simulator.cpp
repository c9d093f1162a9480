// Joins the module, the plan and the machine, and turns what goes wrong into diagnostics.

#include "codegen/sim/Simulator.h"

#include "codegen/sim/Decode.h"
#include "codegen/sim/machine/Launcher.h"
#include "codegen/sim/machine/Limits.h"

using namespace mlir;

namespace octile::sim {

/// Runs `body`, and reports what the plan or the machine throws about the call as a whole.
static LogicalResult guard(ModuleOp module, function_ref<LogicalResult()> body) {
  try {
    return body();
  } catch (const runtime::Error &error) {
    return emitError(UnknownLoc::get(module.getContext()), error.what());
  } catch (const std::bad_alloc &) {
    return emitError(UnknownLoc::get(module.getContext()), "the simulator ran out of memory");
  }
}

static thread::LaunchOp findFunction(ModuleOp module, const runtime::Launch &launch) {
  thread::LaunchOp found;
  module.walk<WalkOrder::PreOrder>([&](thread::LaunchOp op) {
    if (op.getName() == launch.function)
      found = op;
    return WalkResult::skip();
  });
  if (found && found.getParameters().size() == launch.parameters.size())
    return found;
  emitError(module.getLoc(), "the manifest's function '")
      << launch.function << "' is not in the module";
  return {};
}

static LogicalResult report(const Fault &fault, ArrayRef<Location> locations) {
  InFlightDiagnostic error = emitError(locations[fault.error.site], fault.error.text);
  for (const Remark &note : fault.notes)
    error.attachNote(locations[note.site]) << Twine(note.text);
  return error;
}

LogicalResult simulate(ModuleOp module, const runtime::Manifest &manifest,
                       ArrayRef<octile_tensor> tensors, const Options &options) {
  return guard(module, [&] {
    runtime::Plan plan(manifest, {tensors.data(), tensors.size()}, options.sizes);
    Launcher launcher(plan, options.seed, options.smCount, options.progress);
    for (const runtime::Launch &launch : plan.variant().launches) {
      thread::LaunchOp function = findFunction(module, launch);
      if (!function)
        return failure();
      FailureOr<LocatedProgram> decoded = decode(function);
      if (failed(decoded))
        return failure();
      // The gaps of an output hold what the caller passed, which a spec may read.
      for (alg::TensorOp tensor : function->getBlock()->getOps<alg::TensorOp>())
        if (tensor.getPartial() ||
            (tensor.getAccess() == alg::Access::Output && !tensor.getWhole()))
          launcher.allowUnwritten(tensor.getName());
      try {
        launcher.run(launch, decoded->program, options.bankConflicts);
      } catch (const Fault &fault) {
        return report(fault, decoded->locations);
      }
    }
    return success();
  });
}

LogicalResult checkLimits(ModuleOp module, const runtime::Manifest &manifest,
                          ArrayRef<octile_tensor> tensors, const int64_t *sizes) {
  // The plan refuses a null address, and the caller may have no memory yet.
  alignas(256) std::byte standIn{};
  std::vector<octile_tensor> views = tensors.vec();
  for (octile_tensor &view : views)
    view.data = view.data ? view.data : &standIn;
  return guard(module, [&] {
    requireWithinLimits(runtime::Plan(manifest, views, sizes));
    return success();
  });
}

} // namespace octile::sim
