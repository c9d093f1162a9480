// A scan is a reduction over the points up to each element, as in `where f < e`.

#pragma once

#include "dsl/check/Graph.h"

namespace octile::dsl {

/// Whether a condition of `reduction` orders the indices that it combines against those it keeps.
bool isScan(const Node *reduction);

/// Makes such an order a condition of a sum whose operand tests it, as `select(f < e, x[f], 0)`
/// does. Every way to write a scan then has one form.
void hoistOrder(Node &reduction, Graph &graph);

} // namespace octile::dsl
