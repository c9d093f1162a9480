// A warning names a cause, which is looked for in the slowest launch or the largest workspace.

#include "lowering/schedule/report/Warnings.h"

#include "lowering/analysis/Reductions.h"
#include "lowering/analysis/Typical.h"
#include "lowering/schedule/Registers.h"
#include "lowering/support/Expressions.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace octile::lowering {
namespace {

constexpr double kMebibyte = 1 << 20;
/// A workspace is huge if it is over both this and twice the arguments.
constexpr double kHugeBytes = 256 * kMebibyte;
/// A plan is slow if it takes over kSlowFactor times the sum of its roofline and a launch's
/// latency.
constexpr double kSlowFactor = 8, kLatency = 4;

int64_t countGuessedSizes(alg::KernelOp kernel) {
  return llvm::count_if(kernel.getOps<alg::SizeOp>(), [](alg::SizeOp size) {
    return !size.getFixed() && !findHint(size, size.getName());
  });
}

/// Why `workspace` is there, from what is stored in it.
std::string causeOf(alg::TensorOp workspace) {
  for (Operation *user : workspace->getUsers()) {
    auto store = dyn_cast<alg::StoreOp>(user);
    SmallVector<alg::ContractOp> contracts =
        store ? findInSlice<alg::ContractOp>(store.getValue()) : SmallVector<alg::ContractOp>();
    if (contracts.empty())
      continue;
    if (indicesOf(contracts.front().getResult()).size() > 2)
      return "it holds a matmul's result for each value of a further index; only a plain sum over "
             "that index, which no 'where' or loaded subscript cuts across, joins the K loop";
    return "it holds a matmul's result for a later launch; reduce in blocks of 128 columns first, "
           "and then combine the blocks";
  }
  return "it holds this value for a later launch, which reads it at other points or reduces it "
         "further";
}

void warnOfWorkspace(alg::KernelOp kernel, alg::TensorOp largest, double bytes) {
  emitWarning(largest.getLoc(), formatv("the plan needs {0:F0} MiB of workspace, beside {1:F0} MiB "
                                        "of arguments; {2:F0} MiB are for this",
                                        bytes / kMebibyte, argumentBytes(kernel) / kMebibyte,
                                        typicalBytes(largest) / kMebibyte))
          .attachNote()
      << causeOf(largest);
}

std::string causeOf(const PlannedLaunch &slowest, const Options &options) {
  const Problem &problem = slowest.problem;
  alg::LaunchOp launch = problem.launch;
  const Estimate &estimate = slowest.candidate.estimate;
  if (estimate.tiles * 4 < real(options.smCount))
    return formatv("its launch has {0:F0} tiles for {1} SMs; reduce in blocks first, and then "
                   "combine the blocks",
                   estimate.tiles, options.smCount);
  SmallVector<std::string> names;
  double points = real(problem.typicalGroups);
  for (Value group : problem.groups)
    names.push_back(nameOf(group).str());
  for (const Axis &axis : problem.axes) {
    points *= real(axis.typical);
    if (axis.index)
      names.push_back(axis.name.str());
  }
  std::string work = formatv("{0:E1} points of ({1})", points, llvm::join(names, ", "));
  if (problem.isMatmul())
    return "its matmul is computed at " + work +
           ", in tiles that are too small or too short to keep the tensor cores busy";
  if (registersNeeded(problem, slowest.candidate.schedule) >
      registersAvailable(slowest.candidate.schedule))
    return "its tiles need more registers than a thread has; the parts of a temporary share their "
           "loads only if their sizes are fixed, and each size of block widens the tile";
  if (launch.getOps<alg::ReduceOp>().empty())
    return "its launch visits " + work + ", far more than the tensors have elements";
  return "its reduction visits " + work +
         " one by one; only a sum of products of two FP8 or 16-bit tensors runs on the "
         "tensor cores, and a 'where' saves work only if it is a range";
}

} // namespace

void warnOfSlowPlan(alg::KernelOp kernel, ArrayRef<PlannedLaunch> plan, const Options &options) {
  // A guessed size may be far off. With just one, usually the rows, the workspace and the arguments
  // grow together, so their ratio still holds.
  int64_t guesses = countGuessedSizes(kernel);
  if (guesses > 1)
    return;
  // Routed rows outnumber the tokens by design, and only those that have an owner are written.
  auto workspaces =
      llvm::filter_to_vector(kernel.getOps<alg::TensorOp>(), [](alg::TensorOp tensor) {
        return tensor.isWorkspace() && !(tensor.getPartial() && tensor.getShape().size() <= 2);
      });
  double bytes = 0;
  for (alg::TensorOp workspace : workspaces)
    bytes += typicalBytes(workspace);
  alg::TensorOp largest =
      workspaces.empty() ? alg::TensorOp() : std::ranges::max(workspaces, {}, typicalBytes);
  if (bytes > std::max(kHugeBytes, 2 * argumentBytes(kernel)))
    warnOfWorkspace(kernel, largest, bytes);

  double time = totalMicroseconds(plan);
  double bound = roofline(kernel, plan, options);
  if (guesses > 0 || time <= kSlowFactor * (bound + kLatency))
    return;
  const PlannedLaunch &slowest = *std::ranges::max_element(
      plan, {}, [](const PlannedLaunch &launch) { return launch.candidate.estimate.time; });
  bool isWorkspace = 2 * bytes / (real(options.bandwidth) * 1e3) > time / 3;
  bool isCount = slowest.candidate.estimate.time < 2 * kLatency;
  InFlightDiagnostic warning =
      emitWarning(isWorkspace ? largest.getLoc() : slowest.problem.launch->getLoc(),
                  formatv("the plan takes about {0:F0} us, where the spec's roofline is {1:F1} us",
                          time, bound));
  if (isWorkspace)
    warning.attachNote() << formatv("it writes and reads {0:F0} MiB of workspace: ",
                                    bytes / kMebibyte)
                         << causeOf(largest);
  else if (isCount)
    warning.attachNote() << "it has " << plan.size()
                         << " launches, since each waits for a reduction of the last";
  else
    warning.attachNote() << causeOf(slowest, options);
}

} // namespace octile::lowering
