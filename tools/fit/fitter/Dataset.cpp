#include "tools/fit/fitter/Dataset.h"

#include "dsl/kernel/Error.h"
#include "dsl/syntax/Parser.h"
#include "lowering/Pipeline.h"
#include "lowering/passes/alg/Passes.h"
#include "lowering/schedule/search/Search.h"
#include "runtime/Error.h"

#include "llvm/Support/xxhash.h"

using namespace mlir;

namespace octile::fit {

using lowering::Problem;
using lowering::Schedule;

double Case::predict(const Entry &entry, const lowering::MatmulConstants &constants) const {
  return otherMicroseconds +
         estimateMatmul(problems[entry.schedule.swap], entry.schedule, options, constants).time;
}

const Case::Entry &Case::pick(const lowering::MatmulConstants &constants) const {
  return *std::ranges::min_element(entries, {},
                                   [&](const Entry &entry) { return predict(entry, constants); });
}

const Case::Entry &Case::best() const {
  return *std::ranges::min_element(entries, {}, &Entry::microseconds);
}

bool isHeldOut(const Shape &shape) {
  std::string key = runtime::join(std::array{shape.experts, shape.n, shape.k, shape.tokens}, ",");
  return llvm::xxh3_64bits(runtime::concat(shape.family->name, ",", key)) % 4 == 0;
}

Dataset::Dataset() {
  DialectRegistry registry;
  lowering::registerDialects(registry);
  context.appendDialectRegistry(registry);
  context.getDiagEngine().registerHandler(
      [this](Diagnostic &diagnostic) { lastDiagnostic = diagnostic.str(); });
}

void Dataset::require(bool succeeded, std::string_view subject) const {
  if (!succeeded)
    runtime::fail(OCTILE_BAD_SPEC, "the compiler refuses ", subject, ": ", lastDiagnostic);
}

const dsl::Kernel &Dataset::kernelOf(const Family &family) {
  auto [entry, isNew] = sources.try_emplace(&family);
  Source &source = entry->second;
  if (isNew) {
    dsl::Selection selection = {std::string(family.kernel)};
    source.texts.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBufferCopy(kSpec, "<families>"), {});
    source.spec = dsl::readSpec(source.texts, selection, context);
    source.kernel = source.spec ? dsl::selectKernel(*source.spec, selection, context) : nullptr;
  }
  require(source.kernel, family.kernel);
  return *source.kernel;
}

Case Dataset::analyse(const Card &card, const Shape &shape) {
  Case result;
  result.shape = shape;
  result.options = {.smCount = card.smCount, .bandwidth = card.bandwidth()};
  OwningOpRef<ModuleOp> module =
      dsl::buildAlg(kernelOf(*shape.family), shape.fixedSizes(), shape.hints(), context);
  require(bool(module), shape.title());
  lowering::Target::named(card.target)->attachToKernelsIn(*module);
  alg::KernelOp kernel = *kernels.emplace_back(
      lowering::withLaunches(cast<alg::KernelOp>(module->getBody()->back()), result.options));
  require(bool(kernel), shape.title());

  for (alg::LaunchOp launch : kernel.getOps<alg::LaunchOp>()) {
    FailureOr<Problem> problem = Problem::analyse(launch);
    require(succeeded(problem), shape.title());
    if (problem->isMatmul() && !result.problems.front().isMatmul()) {
      result.problems = {*problem, problem->swapped()};
      continue;
    }
    auto ranked = lowering::rankSchedules(*problem, {}, result.options);
    require(succeeded(ranked), shape.title());
    result.otherMicroseconds += ranked->front().estimate.time;
  }
  return result;
}

std::optional<Schedule> Dataset::resolve(const Case &race, const Directives &directives) {
  std::string text = joinDirectives(directives);
  dsl::syntax::File parsed;
  try {
    parsed = dsl::parseSchedules(text, 0);
  } catch (const dsl::SpecError &error) {
    runtime::fail(OCTILE_BAD_FILE, "cannot read the schedule '", text, "': ", error.message);
  }
  Block block;
  OpBuilder builder(&context);
  builder.setInsertionPointToEnd(&block);
  SmallVector<alg::DirectiveOp> ops;
  for (const dsl::syntax::Schedule &schedule : parsed.schedules)
    for (const dsl::Directive &directive : schedule.directives)
      ops.push_back(alg::DirectiveOp::create(
          builder, builder.getUnknownLoc(), directive.name,
          builder.getStrArrayAttr(llvm::to_vector_of<StringRef>(directive.words)),
          directive.numbers));
  auto ranked = lowering::rankSchedules(race.problems.front(), ops, race.options);
  return succeeded(ranked) ? std::optional(ranked->front().schedule) : std::nullopt;
}

void Dataset::add(const Card &card, const Race &race) {
  Case result = analyse(card, race.shape);
  for (const Timing &timing : race.timings) {
    // The model knows nothing of spills, so their times would only bend its constants.
    if (timing.spilledBytes > 0)
      ++spilled;
    else if (std::optional<Schedule> schedule = resolve(result, timing.schedule))
      result.entries.push_back({*schedule, timing.microseconds});
    else
      ++illegal;
  }
  if (result.entries.size() > 1)
    (isHeldOut(race.shape) ? heldOut : fitted).push_back(std::move(result));
}

} // namespace octile::fit
