// Converts between a Schedule and the directives in which users write it.

#pragma once

#include "lowering/schedule/Problem.h"
#include "lowering/schedule/Schedule.h"

namespace octile::lowering {

/// The fields of a schedule that the user has decided.
class Overrides {
public:
  /// What `directives` say of `problem`, whose rows and columns may be swapped. Fails after an
  /// error if one of them is malformed.
  static mlir::FailureOr<Overrides> parse(llvm::ArrayRef<alg::DirectiveOp> directives,
                                          const Problem &problem);

  void set(Field field, int64_t value, alg::DirectiveOp directive);
  /// A copy of these overrides without those that one directive set.
  Overrides without(alg::DirectiveOp directive) const;

  std::optional<int64_t> get(Field field) const;
  /// The directive that decided `field`, or null.
  alg::DirectiveOp origin(Field field) const;
  /// Overwrites the fields of `schedule` that are decided.
  void impose(Schedule &schedule) const;

private:
  struct Entry {
    Field field;
    int64_t value;
    alg::DirectiveOp directive;
  };
  llvm::SmallVector<Entry> entries;
};

/// The directives that give exactly `schedule`, one to a line.
llvm::SmallVector<std::string> printDirectives(const Schedule &schedule, const Problem &problem);

} // namespace octile::lowering
