// Timings, each with the Problem and the Schedule that the cost model would be asked about.

#pragma once

#include "dsl/Frontend.h"
#include "lowering/schedule/cost/CostModel.h"
#include "tools/fit/Timings.h"

namespace octile::fit {

/// One race, as the compiler sees it.
struct Case {
  struct Entry {
    lowering::Schedule schedule;
    double microseconds = 0;
  };

  /// What the model expects of the entry, in microseconds.
  double predict(const Entry &entry, const lowering::MatmulConstants &constants) const;
  /// The entry that the model expects to be fastest, and the one that was.
  const Entry &pick(const lowering::MatmulConstants &constants) const;
  const Entry &best() const;

  Shape shape;
  lowering::Options options;
  /// The matmul's launch, without and with `swap`.
  std::array<lowering::Problem, 2> problems;
  /// What the model expects of the kernel's other launches, which the timings include.
  double otherMicroseconds = 0;
  std::vector<Entry> entries;
};

/// A quarter of all shapes are kept from the fit. Only the shape decides, so it is the same on
/// every card and in every run.
bool isHeldOut(const Shape &shape);

/// Owns the IR that its cases refer to.
class Dataset {
public:
  Dataset();

  /// Leaves out schedules that spilled or are no longer legal, and then races of fewer than two.
  /// Throws an Error if the compiler refuses a shape.
  void add(const Card &card, const Race &race);

  /// The shape's launches, as a case with no entries.
  Case analyse(const Card &card, const Shape &shape);

  std::vector<Case> fitted, heldOut;
  size_t spilled = 0, illegal = 0;

private:
  /// The front end's view of one family.
  struct Source {
    llvm::SourceMgr texts;
    std::optional<dsl::Spec> spec;
    const dsl::Kernel *kernel = nullptr;
  };

  const dsl::Kernel &kernelOf(const Family &family);
  std::optional<lowering::Schedule> resolve(const Case &race, const Directives &directives);
  void require(bool succeeded, std::string_view subject) const;

  mlir::MLIRContext context{mlir::MLIRContext::Threading::DISABLED};
  std::string lastDiagnostic;
  std::map<const Family *, Source> sources;
  std::vector<mlir::OwningOpRef<alg::KernelOp>> kernels;
};

} // namespace octile::fit
