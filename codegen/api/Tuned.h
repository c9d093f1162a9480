// Which entries of a tuning file a compilation takes, and the entry that it would add.

#pragma once

#include "codegen/api/Compilation.h"

namespace octile::codegen {

/// Gives rungs the schedules of the entries for this kernel and GPU, and warns of those that look
/// meant for it but cannot be used. The compilation must have a tuning file and a signature.
void applyTuning(Compilation &compilation, Variants &variants);

/// An entry for a run at these values of the signature's sizes. Throws an Error.
TuningEntry describeRun(const Settings &settings, const runtime::Manifest &signature,
                        llvm::ArrayRef<int64_t> sizes);

} // namespace octile::codegen
