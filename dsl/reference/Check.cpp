// Compares a device's outputs with the reference, and words the result.

#include "dsl/reference/Stores.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/FormatVariadic.h"

namespace octile::dsl {
namespace {

/// The comparisons of one tile, or of one output.
struct Tally {
  struct Case {
    int64_t number = 0;
    double actual = 0, expected = 0, bound = 0;
    /// The largest error, as a share of its bound.
    double share = -1;
  };
  struct Norms {
    double error = 0, reference = 0;
  };
  /// Mismatches are kept apart: where ranges overlap, another owner's value may yet match the
  /// element.
  Norms hitNorms, missNorms;
  Case worstHit;
  std::vector<Case> worstMisses;

  void compare(const Write &write, const TensorView &tensor, std::atomic<uint8_t> &marks) {
    Bounded allowed = stored(write.value, tensor.format);
    double actual = readElement(tensor, write.offset);
    bool isHit = allowed.isUnknown() || (actual >= allowed.low && actual <= allowed.high) ||
                 (std::isnan(actual) && std::isnan(allowed.value));
    if ((marks.fetch_or(isHit ? Compared | Matched : Compared) & Matched) != 0)
      return;

    double expected = write.value.value;
    double error = std::fabs(actual - expected);
    double bound = std::fabs((actual < allowed.value ? allowed.low : allowed.high) - expected);
    if (isHit && !std::isfinite(error))
      return;
    Norms &norms = isHit ? hitNorms : missNorms;
    norms.error += error * error;
    norms.reference += expected * expected;
    double share = error == 0 ? 0 : error / bound;
    if (!isHit && worstMisses.empty())
      worstMisses.emplace_back();
    keepWorse(isHit ? worstHit : worstMisses.front(),
              {write.number, actual, expected, bound, std::isnan(share) ? HUGE_VAL : share});
  }

  static void keepWorse(Case &worst, const Case &other) {
    if (std::pair(other.share, -other.number) > std::pair(worst.share, -worst.number))
      worst = other;
  }

  void merge(const Tally &other) {
    for (auto member : {&Tally::hitNorms, &Tally::missNorms}) {
      (this->*member).error += (other.*member).error;
      (this->*member).reference += (other.*member).reference;
    }
    keepWorse(worstHit, other.worstHit);
    llvm::append_range(worstMisses, other.worstMisses);
  }
};

OutputReport summarize(const Run &run, unsigned tensor, const Tally &tally) {
  const TensorView &before = run.before[tensor];
  const TensorView &after = run.after[tensor];
  OutputReport report;
  report.name = run.kernel.tensors[tensor].name;
  for (auto [number, atomic] : llvm::enumerate(run.marks[tensor])) {
    uint8_t marks = atomic;
    report.written += marks != 0 ? 1 : 0;
    report.compared += (marks & Compared) != 0 ? 1 : 0;
    report.wrong += (marks & (Compared | Matched)) == Compared ? 1 : 0;
    if (marks != 0)
      continue;
    std::vector<int64_t> subscripts = after.subscriptsOf(static_cast<int64_t>(number));
    int64_t oldOffset = before.bitOffset(subscripts);
    int64_t offset = after.bitOffset(subscripts);
    if (before.read(oldOffset) != after.read(offset) && report.stray++ == 0)
      report.firstStray = {subscripts, readElement(after, offset), readElement(before, oldOffset)};
  }

  Tally::Norms norms = tally.hitNorms;
  Tally::Case worst = tally.worstHit;
  if (report.wrong != 0) {
    norms.error += tally.missNorms.error;
    norms.reference += tally.missNorms.reference;
    worst = tally.worstMisses.front();
    auto isWrong = [&](const Tally::Case &miss) {
      return (run.marks[tensor][miss.number] & Matched) == 0;
    };
    for (const Tally::Case &miss : llvm::make_filter_range(tally.worstMisses, isWrong))
      if (isWrong(worst))
        Tally::keepWorse(worst, miss);
      else
        worst = miss;
  }
  report.relativeError = norms.error == 0 ? 0 : std::sqrt(norms.error / norms.reference);
  if (worst.share >= 0)
    report.worst = {after.subscriptsOf(worst.number), worst.actual, worst.expected, worst.bound};
  return report;
}

} // namespace

Report check(const Kernel &kernel, std::span<const int64_t> sizes,
             std::span<const TensorView> before, std::span<const TensorView> after,
             const CheckOptions &options) {
  Run run{kernel, sizes, before, after, options};
  std::vector<Tally> tallies(kernel.tensors.size());
  std::mutex mutex;
  runStores(run, [&](unsigned tensor, llvm::ArrayRef<Write> writes) {
    Tally tally;
    for (const Write &write : writes)
      tally.compare(write, after[tensor], run.marks[tensor][write.number]);
    std::scoped_lock lock(mutex);
    tallies[tensor].merge(tally);
  });

  Report report;
  for (auto [position, tensor] : llvm::enumerate(kernel.tensors))
    if (tensor.access != Access::Input)
      report.outputs.push_back(summarize(run, position, tallies[position]));
  return report;
}

std::string Report::str() const {
  std::string text;
  llvm::raw_string_ostream out(text);
  for (const OutputReport &output : outputs) {
    auto describe = [&](const OutputReport::Element &element) {
      out << llvm::formatv("  {0}[{1}] is ", output.name, llvm::iterator_range(element.subscripts))
          << llvm::format("%.7g, but should be %.7g", element.actual, element.expected);
    };
    out << output.name << ": ";
    if (output.wrong != 0)
      out << llvm::formatv("{0} of {1} elements are wrong", output.wrong, output.compared);
    else
      out << llvm::formatv("{0} elements agree with the reference", output.compared);
    if (output.compared < output.written)
      out << llvm::formatv(" (a seeded sample of {0})", output.written);
    out << llvm::format("; relative error %.2g\n", output.relativeError);
    if (output.wrong != 0) {
      describe(output.worst);
      out << llvm::format(" to within %.2g\n", output.worst.bound);
    }
    if (output.stray != 0) {
      out << llvm::formatv("{0}: {1} elements changed that the kernel must not write\n",
                           output.name, output.stray);
      describe(output.firstStray);
      out << '\n';
    }
  }
  return text;
}

} // namespace octile::dsl
