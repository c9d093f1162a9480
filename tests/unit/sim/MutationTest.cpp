// Breaks each synchronising op of real kernels in turn. The simulator must report every break,
// unless `whyRedundant` says why the kernel is still sound.

#include "codegen/manifest/ManifestBuilder.h"
#include "codegen/sim/Simulator.h"
#include "dsl/Frontend.h"
#include "dsl/reference/Reference.h"
#include "lowering/Pipeline.h"
#include "lowering/dialects/sm90/Sm90.h"
#include "lowering/target/Target.h"
#include "tests/unit/kernels/Tensors.h"

#include <gtest/gtest.h>

using namespace mlir;

namespace octile::test {
namespace {

using namespace sm90;
using namespace thread;

struct Subject {
  const char *name;
  const char *file;
  const char *kernel;
  const char *directives;
  /// Together they must reach every op, and go round every ring.
  std::vector<Sizes> sizes;
  const lowering::Target *target = &lowering::kHopper;
  Sizes hints = {};
};

void PrintTo(const Subject &subject, std::ostream *out) { *out << subject.name; }

enum class Mutation : uint8_t { Drop, FlipParity };

bool synchronises(Operation *op) {
  return isa<ArriveExpectingOp, ArriveRemoteOp, BarrierArriveOp, BarrierWaitOp, ClusterArriveOp,
             ClusterWaitOp, CopyArriveOp, CopyWaitOp, FenceOp, FlagRaiseOp, FlagTakeOp, GridWaitOp,
             SyncThreadsOp, SyncWarpOp, TmaCommitOp, TmaWaitOp, WgmmaCommitOp, WgmmaFenceOp,
             WgmmaWaitOp>(op);
}

void mutate(Operation *op, Mutation mutation) {
  if (mutation == Mutation::Drop)
    return op->erase();
  auto wait = cast<BarrierWaitOp>(op);
  ImplicitLocOpBuilder builder(op->getLoc(), op);
  Value one = arith::ConstantIntOp::create(builder, 1, 32);
  wait.getParityMutable().assign(arith::XOrIOp::create(builder, wait.getParity(), one));
}

/// Whether a `Wanted` comes before `op` in its block, with no `Unwanted` in between.
template <typename Wanted, typename... Unwanted>
bool closelyFollows(Operation *op) {
  auto spoils = [](Operation *inner) {
    return isa<Unwanted...>(inner) ? WalkResult::interrupt() : WalkResult::advance();
  };
  while ((op = op->getPrevNode()) && !op->walk(spoils).wasInterrupted())
    if (isa<Wanted>(op))
      return true;
  return false;
}

bool waitsForEveryStore(LaunchOp launch) {
  auto leavesSome = [](TmaWaitOp wait) {
    return wait.getPending() > 0 ? WalkResult::interrupt() : WalkResult::advance();
  };
  return !launch.walk(leavesSome).wasInterrupted();
}

/// A store that goes round TMA still commits a group.
bool commitsNothing(Operation *op) {
  return isa<TmaCommitOp>(op) && op->getBlock()->getOps<TmaStoreOp>().empty();
}

bool isLastToCommitNothing(Operation *op) {
  Operation *last = nullptr;
  op->getParentOfType<LaunchOp>().walk(
      [&](Operation *other) { last = commitsNothing(other) ? other : last; });
  return op == last;
}

bool isInRole(Operation *op, StringRef name) {
  return llvm::any_of(op->getBlock()->getOps<RoleOp>(),
                      [&](RoleOp role) { return role.getName() == name; });
}

bool hasGroupTable(Operation *op) {
  return llvm::any_of(op->getParentOfType<LaunchOp>().getOps<AllocOp>(),
                      [](AllocOp buffer) { return buffer.getName() == "groups"; });
}

/// Why dropping this op leaves a sound kernel; null if it does not.
const char *whyRedundant(Operation *op, bool sumIsFixed) {
  if (isa<SyncWarpOp>(op) && closelyFollows<WgmmaWaitOp, LoadSharedOp, StoreSharedOp, StoreMatrixOp,
                                            BarrierWaitOp, TmaWaitOp>(op))
    return "the whole warp has just waited for a wgmma, which brings its lanes together too";
  if (isa<WgmmaFenceOp>(op) && closelyFollows<WgmmaFenceOp, WgmmaReadOp, WgmmaSeedOp>(op))
    return "no thread has touched an accumulator since the last fence";
  if (commitsNothing(op) && waitsForEveryStore(op->getParentOfType<LaunchOp>()))
    return "an empty group only keeps count for a wait that leaves groups pending, and none does";
  if (commitsNothing(op) && !isLastToCommitNothing(op))
    return "where one chunk crosses the end of a row, so do the later ones, which also commit";
  if (isa<GridWaitOp>(op) && isInRole(op, "consumer") && sumIsFixed)
    return "the sum is never empty, so consumers first wait for a stage, which a loader fills "
           "after its own wait";
  if (isa<GridWaitOp>(op) && !isInRole(op, "consumer") && hasGroupTable(op))
    return "a producer first waits for the table of groups, which consumers build after their wait";
  return nullptr;
}

class Mutations : public testing::TestWithParam<Subject> {
protected:
  void SetUp() override {
    DialectRegistry registry;
    lowering::registerDialects(registry);
    context.appendDialectRegistry(registry);
    context.getDiagEngine().registerHandler(
        [&](Diagnostic &diagnostic) { report += dsl::renderDiagnostic(diagnostic, sources); });

    const Subject &subject = GetParam();
    auto file = llvm::MemoryBuffer::getFile(Twine(OCTILE_SOURCE_DIR "/examples/") + subject.file);
    ASSERT_TRUE(file);
    sources.AddNewSourceBuffer(std::move(*file), {});
    // Stream-K's ops are reached only at some sizes, so the cost model must not choose it.
    StringRef directives = subject.directives;
    bool mayStream = directives.contains("stages") && !directives.contains("stream");
    std::string schedule = llvm::formatv("schedule {0} {{\n{1}\n{2}\n}", subject.kernel, directives,
                                         mayStream ? "stream off" : "");
    dsl::Selection selection{.kernel = subject.kernel, .schedule = schedule};
    spec = dsl::readSpec(sources, selection, context);
    const dsl::Kernel *kernel = spec ? dsl::selectKernel(*spec, selection, context) : nullptr;
    ASSERT_TRUE(kernel) << report;

    if (directives.contains("overlap on"))
      fixed["K"] = subject.sizes.front().at("K");
    module = dsl::buildAlg(*kernel, fixed, subject.hints, context);
    ASSERT_TRUE(module) << report;
    subject.target->attachToKernelsIn(*module);
    PassManager manager(&context);
    lowering::buildPipeline(
        manager, lowering::Level::Sm90,
        {.smCount = subject.target->smCount, .bandwidth = subject.target->bandwidth});
    ASSERT_TRUE(succeeded(manager.run(*module))) << report;
    manifest = codegen::buildManifest(*module);
    ASSERT_TRUE(manifest) << report;

    Dice dice(0);
    for (const Sizes &sizes : subject.sizes) {
      Tensors &tensors = inputs.emplace_back(*manifest, sizes, dice);
      dsl::fillRandom(*kernel, tensors.sizes(), tensors.elements(), dice.seed());
    }
  }

  /// Two SMs send each worker round its persistent loop.
  bool isSound(ModuleOp candidate) {
    report.clear();
    return llvm::all_of(llvm::enumerate(inputs), [&](auto numbered) {
      Tensors tensors = numbered.value();
      return succeeded(sim::simulate(candidate, *manifest, tensors.views(),
                                     {.seed = numbered.index(), .smCount = 2}));
    });
  }

  /// An adapter's rank is fixed in its spec.
  bool hasFixedSum() const { return !fixed.empty() || GetParam().kernel == StringRef("adapted"); }

  void check(Operation *op, Mutation mutation) {
    IRMapping copies;
    OwningOpRef<ModuleOp> mutant = cast<ModuleOp>(module.get()->clone(copies));
    mutate(copies.lookup(op), mutation);
    std::string text;
    llvm::raw_string_ostream out(text);
    if (!isSound(*mutant))
      EXPECT_TRUE(StringRef(report).contains(GetParam().file)) << "no line is named:\n" << report;
    else if (mutation == Mutation::FlipParity || !whyRedundant(op, hasFixedSum()))
      ADD_FAILURE() << (mutation == Mutation::Drop ? "dropping" : "flipping")
                    << " this is not reported: " << (out << *op, text);
  }

  llvm::SourceMgr sources;
  MLIRContext context{MLIRContext::Threading::DISABLED};
  std::string report;
  dsl::NamedValues fixed;
  std::optional<dsl::Spec> spec;
  OwningOpRef<ModuleOp> module;
  std::optional<runtime::Manifest> manifest;
  std::vector<Tensors> inputs;
};

TEST_P(Mutations, AreReportedOrRedundant) {
  ASSERT_TRUE(isSound(*module)) << report;
  int count = 0;
  module->walk([&](Operation *op) {
    if (!synchronises(op))
      return;
    ++count;
    check(op, Mutation::Drop);
    if (isa<BarrierWaitOp>(op))
      check(op, Mutation::FlipParity);
  });
  EXPECT_GT(count, 0);
}

const std::vector<Sizes> kDenseSizes = {{{"M", 320}, {"N", 228}, {"K", 640}},
                                        {{"M", 3}, {"N", 192}, {"K", 128}},
                                        {{"M", 64}, {"N", 64}, {"K", 0}}};
const std::vector<Sizes> kExpertSizes = {
    {{"E", 4}, {"M", 400}, {"N", 128}, {"K", 384}, {"T", 1000}}};

const Subject kSubjects[] = {
    {"Plain", "dense.oct", "dense",
     "tile m 128, n 64\n stages 2\n cluster m 1\n split 1\n loaders 1\n partials 1\n unroll 1",
     kDenseSizes},
    {"Multicast", "dense.oct", "dense", "tile m 64, n 64\n swap off\n stages 3\n cluster m 2",
     kDenseSizes},
    {"TwoPartials", "dense.oct", "dense",
     "tile m 64, n 64\n swap off\n stages 3\n split 1\n partials 2\n unroll 2\n loaders 2",
     kDenseSizes},
    {"Split", "dense.oct", "dense", "tile m 32, n 64\n swap on\n stages 2\n split 2\n unroll 1",
     kDenseSizes},
    {"Overlap",
     "dense.oct",
     "dense",
     "tile m 64, n 128\n swap off\n chunk 64\n stages 2\n unroll 1\n overlap on",
     {kDenseSizes[0]}},
    {"Ragged", "experts.oct", "ragged", "tile m 64, n 64\n stages 2\n unroll 1", kExpertSizes},
    {"Gathered", "experts.oct", "gathered", "tile m 128, n 64\n swap off\n stages 2\n unroll 1",
     kExpertSizes},
    {"GatheredColumns", "experts.oct", "gathered",
     "tile m 16, n 64\n swap on\n stages 2\n unroll 1\n async off", kExpertSizes},
    {"GroupedGradient", "experts.oct", "grouped_wgrad", "tile n 64, k 64\n stages 2\n unroll 1",
     kExpertSizes},
    {"Swiglu", "swiglu.oct", "swiglu", "tile m 64, n 128\n swap off\n stages 2\n unroll 1",
     kDenseSizes},
    {"TwoLaunches",
     "composition.oct",
     "mlp",
     "tile m 64, n 128\n swap off\n stages 2\n unroll 1\n split 1\n stream off\n matmul 2\n"
     "tile m 64, k 64\n swap off\n stages 2\n unroll 1\n split 1\n loaders 2\n stream off",
     {kDenseSizes[0], kDenseSizes[2], {{"M", 64}, {"N", 0}, {"K", 64}}}},
    {"SixteenBits", "operands.oct", "bf16_matmul",
     "tile m 64, n 64\n swap off\n stages 2\n unroll 1\n cluster m 2", kDenseSizes},
    {"Widened", "operands.oct", "weight_only",
     "tile m 64, n 64\n swap off\n stages 2\n unroll 1\n split 1\n cluster m 1", kDenseSizes},
    {"QuantisedByTeams",
     "operands.oct",
     "quantising",
     "fuse on\n tile m 16, n 64\n swap on\n stages 3\n unroll 1\n split 1\n cluster m 1",
     {{{"M", 40}, {"N", 100}, {"K", 900}}, kDenseSizes[1], kDenseSizes[2]}},
    {"ShortSum", "operands.oct", "adapted",
     "tile m 64, n 64\n swap off\n stages 2\n unroll 1\n cluster m 2", kDenseSizes},
    {"Quantiser",
     "quantize.oct",
     "quantize_both",
     "waves 1\n occupancy 1",
     {{{"T", 400}, {"K", 400}}}},
    {"StreamK",
     "dense.oct",
     "dense",
     "tile m 64, n 64\n swap off\n stages 2\n unroll 1\n cluster m 1\n occupancy 1\n stream on",
     {{{"M", 64}, {"N", 320}, {"K", 2048}}, kDenseSizes[0], kDenseSizes[2]}},
};

INSTANTIATE_TEST_SUITE_P(Examples, Mutations, testing::ValuesIn(kSubjects),
                         testing::PrintToStringParamName());

using lowering::kAda;

const std::vector<Sizes> kAdaSizes = {{{"M", 140}, {"N", 100}, {"K", 640}}, kDenseSizes[2]};

const Subject kAdaSubjects[] = {
    {"Plain", "dense.oct", "dense", "tile m 128, n 32\n swap off\n consumers 1\n stages 2",
     kAdaSizes, &kAda},
    {"ScaleWarp",
     "dense.oct",
     "dense",
     "tile m 16, n 64\n swap on\n stages 2\n async off",
     {{{"M", 20}, {"N", 100}, {"K", 900}}},
     &kAda},
    {"Gathered",
     "experts.oct",
     "gathered",
     "tile m 64, n 32\n swap off\n stages 2",
     {{{"E", 4}, {"M", 200}, {"N", 32}, {"K", 384}, {"T", 100}}},
     &kAda},
    {"GroupedGradient",
     "experts.oct",
     "grouped_wgrad",
     "tile n 64, k 64\n stages 2",
     {{{"E", 4}, {"N", 64}, {"K", 64}, {"T", 1000}}},
     &kAda},
    {"Widened",
     "operands.oct",
     "weight_only",
     "tile m 64, n 16\n swap off\n stages 2",
     {{{"M", 70}, {"N", 20}, {"K", 640}}},
     &kAda},
    {"StreamK",
     "dense.oct",
     "dense",
     "tile m 8, n 64\n swap on\n stages 2\n occupancy 1\n stream on",
     {{{"M", 8}, {"N", 320}, {"K", 2048}}, kDenseSizes[2]},
     &kAda},
};

INSTANTIATE_TEST_SUITE_P(Ada, Mutations, testing::ValuesIn(kAdaSubjects),
                         testing::PrintToStringParamName());

class Banks : public Mutations {};

TEST_P(Banks, HaveNoConflict) {
  int64_t conflicts = 0;
  ASSERT_TRUE(succeeded(
      sim::simulate(*module, *manifest, inputs.front().views(), {.bankConflicts = &conflicts})))
      << report;
  EXPECT_EQ(conflicts, 0);
}

/// The kernel that is chosen for 4096 rows. A shared address depends only on the stage and its lap,
/// so a whole tile and a cut one, with five k-blocks each, make every access that it has.
const Subject kPrefill = {"Prefill",
                          "dense.oct",
                          "dense",
                          "",
                          {{{"M", 200}, {"N", 128}, {"K", 640}}},
                          &kAda,
                          {{"M", 4096}, {"N", 4096}, {"K", 7168}}};

INSTANTIATE_TEST_SUITE_P(Ada, Banks, testing::Values(kPrefill, kAdaSubjects[0], kAdaSubjects[1]),
                         testing::PrintToStringParamName());

} // namespace
} // namespace octile::test
