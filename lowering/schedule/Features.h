// The directives that need a feature which not every target has.

#pragma once

#include "lowering/schedule/Problem.h"
#include "lowering/schedule/Schedule.h"

namespace octile::lowering {

struct Feature {
  Field field;
  /// The one value of the field that does without the feature.
  int64_t off;
  bool Target::*isPresent;
  llvm::StringLiteral name;
  /// What to use instead, if there is anything.
  llvm::StringLiteral advice = "";
};

/// What `field` needs in this launch, if the target lacks that; or else null.
const Feature *findLacking(Field field, const Problem &problem, const Target &target);

} // namespace octile::lowering
