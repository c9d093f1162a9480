// octile-fit: judges the cost model by gathered timings, and refits its constants to them.

#include "runtime/Error.h"
#include "runtime/Files.h"
#include "tools/fit/fitter/Reports.h"

#include "llvm/Support/CommandLine.h"

namespace cl = llvm::cl;
using llvm::outs;

namespace octile::fit {
namespace {

enum class Action : uint8_t { Report, Fit, Ablate };

cl::OptionCategory category("Options");
cl::list<std::string> paths(cl::Positional, cl::OneOrMore, cl::desc("TIMINGS.csv"),
                            cl::cat(category));
cl::opt<Action> action(
    cl::desc("Instead of judging the present constants:"), cl::init(Action::Report),
    cl::values(clEnumValN(Action::Fit, "fit", "Fit the constants, and judge them before and after"),
               clEnumValN(Action::Ablate, "ablate", "Fit without each penalty in turn")),
    cl::cat(category));
cl::opt<std::string> output("write", cl::desc("With --fit, write the table to this file"),
                            cl::value_desc("MatmulConstants.def"), cl::cat(category));
cl::list<std::string> without("without", cl::CommaSeparated,
                              cl::desc("Penalties for a fit to hold at zero"), cl::cat(category));
cl::opt<double> pull("pull", cl::desc("How strongly a fit keeps to the present values (0.1)"),
                     cl::init(FitOptions().pull), cl::cat(category));
cl::opt<unsigned> worst("worst", cl::desc("Show this many fitted shapes of the largest regret"),
                        cl::cat(category));

const Constant &findPenalty(std::string_view name) {
  auto penalties = llvm::make_filter_range(table(), std::mem_fn(&Constant::isPenalty));
  for (const Constant &penalty : penalties)
    if (penalty.name == name)
      return penalty;
  runtime::fail(OCTILE_INVALID_ARGUMENT, "'", name, "' is not a penalty; expected one of ",
                runtime::join(penalties, ", ", &Constant::name));
}

void checkOptions() {
  if (!output.empty() && action != Action::Fit)
    runtime::fail(OCTILE_INVALID_ARGUMENT, "--write needs --fit");
  if (!without.empty() && action == Action::Report)
    runtime::fail(OCTILE_INVALID_ARGUMENT, "--without needs --fit or --ablate");
  if (!std::isfinite(pull.getValue()) || pull < 0)
    runtime::fail(OCTILE_INVALID_ARGUMENT, "--pull must be 0 or more");
  if (!output.empty())
    runtime::requireWritable(output.getValue());
}

CardKind commonKind(std::span<const Timings> files) {
  const Card &first = files.front().card;
  for (auto [path, timings] : llvm::zip_equal(paths, files))
    if (kindOf(timings.card) != kindOf(first))
      runtime::fail(OCTILE_INVALID_ARGUMENT, path, " is for another kind of card than ",
                    paths.front(), "; each kind is fitted by itself");
  return kindOf(first);
}

void load(Dataset &data, std::span<const Timings> files) {
  for (auto [path, timings] : llvm::zip_equal(paths, files)) {
    runtime::naming(path, [&] {
      for (const Race &race : timings.races)
        data.add(timings.card, race);
    });
    outs() << path << ": " << timings.races.size() << " shapes on " << timings.card.name << '\n';
  }
  outs() << "left out: " << data.spilled << " schedules that spilled, and " << data.illegal
         << " that are not legal\n\n";
  if (action != Action::Report && data.fitted.empty())
    runtime::fail(OCTILE_BAD_FILE, "no shape that may be fitted has two timings; gather more");
}

void run() {
  checkOptions();
  std::vector<Timings> files;
  for (const std::string &path : paths)
    files.push_back(readTimings(path));
  CardKind kind = commonKind(files);
  FitOptions options = {pull, {}, kind};
  for (const std::string &name : without)
    options.without.push_back(&findPenalty(name));
  Dataset data;
  load(data, files);
  if (action == Action::Ablate)
    return printAblation(outs(), data, options);

  MatmulConstants constants = constantsOf(kind);
  printScores(outs(), data, constants);
  if (action == Action::Fit) {
    constants = roundAsPrinted(fitConstants(data.fitted, options));
    printChanges(outs() << '\n', kind, constants);
    printScores(outs() << '\n', data, constants);
  }
  printWorst(outs(), data, constants, worst);
  if (!output.empty())
    runtime::writeFile(output.getValue(), printTable(kind, constants));
}

} // namespace
} // namespace octile::fit

int main(int argc, char **argv) {
  cl::HideUnrelatedOptions(octile::fit::category);
  cl::ParseCommandLineOptions(argc, argv, "Judges and fits the matmul cost model.\n");
  try {
    octile::fit::run();
    return 0;
  } catch (const std::exception &error) {
    outs().flush();
    llvm::errs() << "octile-fit: error: " << error.what() << '\n';
    return 1;
  }
}
