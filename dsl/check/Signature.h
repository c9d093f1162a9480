// Checks what surrounds the body of the kernel that is compiled.

#pragma once

#include "dsl/check/Algebra.h"
#include "dsl/check/Expander.h"

namespace octile::dsl {

// Each throws SpecError.

/// Gives the graph's kernel and `frame` the sizes of `source`, and the kernel its tensors.
void checkSignature(const syntax::Kernel &source, Frame &frame, Algebra &algebra);

void checkSchedules(llvm::ArrayRef<syntax::Schedule> schedules, const Frame &frame, Graph &graph);

/// The shape that `tensor` is declared with.
Nodes expandShape(const syntax::Tensor &tensor, const Frame &frame, Graph &graph);

} // namespace octile::dsl
