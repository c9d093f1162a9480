// Nonlinear least squares within the unit cube.

#pragma once

#include <functional>
#include <vector>

namespace octile::fit {

using Vector = std::vector<double>;

/// Descends from `point` to a local minimum of the residuals' sum of squares, with each coordinate
/// from 0 to 1. It is Levenberg and Marquardt's method, on finite differences.
Vector minimise(const std::function<Vector(const Vector &)> &residuals, Vector point);

} // namespace octile::fit
