#include "tools/fit/fitter/Reports.h"

#include "lowering/schedule/Directives.h"
#include "tools/fit/fitter/Score.h"

#include "llvm/Support/Format.h"

using llvm::formatv;

namespace octile::fit {

namespace {

std::string printScore(const Score &score) {
  if (score.shapes == 0)
    return formatv("{0,7} {1,6} {1,7} {1,6}", 0, "-");
  return formatv("{0,7} {1,6:P1} {2,7:F4} {3,6:F2}", score.shapes, score.error, score.regret,
                 score.worstRegret);
}

void printHeading(llvm::raw_ostream &out, llvm::StringRef subject) {
  out << formatv("{0,-16}{1,7}{3}  {2,8}{3}\n", subject, "fitted", "held out",
                 "  error  regret  worst");
}

void printRow(llvm::raw_ostream &out, llvm::StringRef label, const Dataset &data,
              const MatmulConstants &constants, const Family *family = nullptr) {
  out << formatv("{0,-16}{1}   {2}", label, printScore(score(data.fitted, constants, family)),
                 printScore(score(data.heldOut, constants, family)));
}

void printEntry(llvm::raw_ostream &out, llvm::StringRef label, const Case &race,
                const Case::Entry &entry, const MatmulConstants &constants) {
  out << formatv(
      "  {0} {1:F1} us, expected {2:F1}: {3}\n", label, entry.microseconds,
      race.predict(entry, constants),
      llvm::join(printDirectives(entry.schedule, race.problems[entry.schedule.swap]), "; "));
}

} // namespace

void printScores(llvm::raw_ostream &out, const Dataset &data, const MatmulConstants &constants) {
  printHeading(out, "family");
  for (const Family &family : families()) {
    printRow(out, family.name, data, constants, &family);
    out << '\n';
  }
  printRow(out, "all", data, constants);
  out << '\n';
}

void printWorst(llvm::raw_ostream &out, const Dataset &data, const MatmulConstants &constants,
                size_t count) {
  // The held-out shapes stay unseen, or changes made for their sake would flatter their regret.
  std::multimap<double, const Case *, std::greater<>> byRegret;
  for (const Case &race : data.fitted)
    byRegret.emplace(regret(race, constants), &race);
  for (auto [lost, race] : byRegret) {
    if (count-- == 0)
      return;
    out << formatv("{0}: {1:F2}\n", race->shape.title(), lost);
    printEntry(out, "pick", *race, race->pick(constants), constants);
    printEntry(out, "best", *race, race->best(), constants);
  }
}

void printChanges(llvm::raw_ostream &out, CardKind kind, const MatmulConstants &constants) {
  for (const Constant &constant : table()) {
    double before = constantsOf(kind).*constant.member, after = constants.*constant.member;
    if (after != before)
      out << llvm::left_justify(constant.name, 22) << llvm::format("%9g -> %g", before, after)
          << (after <= constant.least || after >= constant.most ? ", its bound\n" : "\n");
  }
}

void printAblation(llvm::raw_ostream &out, const Dataset &data, const FitOptions &options) {
  MatmulConstants full = fitConstants(data.fitted, options);
  printHeading(out, "without");
  printRow(out, "nothing", data, full);
  out << '\n';
  for (const Constant &constant : table()) {
    if (!constant.isPenalty || llvm::is_contained(options.without, &constant))
      continue;
    FitOptions fewer = options;
    fewer.without.push_back(&constant);
    MatmulConstants without = fitConstants(data.fitted, fewer);
    printRow(out, constant.name, data, without);
    double change = score(data.heldOut, without).regret - score(data.heldOut, full).regret;
    out << llvm::format("  %+.4f  (fitted as %.3g)\n", change, full.*constant.member);
    out.flush();
  }
}

} // namespace octile::fit
