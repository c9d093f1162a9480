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
cl::opt<std::string> output("write", cl::desc("With --fit, write the table to this file or folder"),
                            cl::value_desc("PATH"), cl::cat(category));
cl::list<std::string> without("without", cl::CommaSeparated,
                              cl::desc("Penalties for a fit to hold at zero"), cl::cat(category));
cl::opt<double> pull("pull", cl::desc("How strongly a fit keeps to the present values (0.1)"),
                     cl::init(FitOptions().pull), cl::cat(category));
cl::opt<unsigned> worst("worst", cl::desc("Show this many fitted shapes of the largest regret"),
                        cl::cat(category));

const Constant &findPenalty(const Target &target, std::string_view name) {
  auto penalties = llvm::make_filter_range(table(target), std::mem_fn(&Constant::isPenalty));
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
}

const Target &commonTarget(std::span<const Timings> files) {
  const std::string &target = files.front().card.target;
  for (auto [path, timings] : llvm::zip_equal(paths, files))
    if (timings.card.target != target)
      runtime::fail(OCTILE_INVALID_ARGUMENT, path, " is for ", timings.card.target, ", and ",
                    paths.front(), " for ", target, "; each target is fitted by itself");
  return *Target::named(target);
}

/// Empty if the table is not to be written.
std::filesystem::path destination(const Target &target) {
  std::filesystem::path path = output.getValue();
  if (path.empty())
    return path;
  if (std::filesystem::is_directory(path))
    path /= tableName(target);
  for (const Target &other : lowering::kTargets)
    if (&other != &target && path.filename() == tableName(other))
      runtime::fail(OCTILE_INVALID_ARGUMENT, path.string(), " is the table of ", other.name.str(),
                    "; these timings belong in ", tableName(target));
  runtime::requireWritable(path);
  return path;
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
  const Target &target = commonTarget(files);
  std::filesystem::path written = destination(target);
  FitOptions options = {pull, {}, &target};
  for (const std::string &name : without)
    options.without.push_back(&findPenalty(target, name));
  Dataset data;
  load(data, files);
  if (action == Action::Ablate)
    return printAblation(outs(), data, options);

  MatmulConstants constants = constantsOf(target);
  printScores(outs(), data, constants);
  if (action == Action::Fit) {
    constants = roundAsPrinted(target, fitConstants(data.fitted, options));
    printChanges(outs() << '\n', target, constants);
    printScores(outs() << '\n', data, constants);
  }
  printWorst(outs(), data, constants, worst);
  if (!written.empty())
    runtime::writeFile(written, printTable(target, constants));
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
