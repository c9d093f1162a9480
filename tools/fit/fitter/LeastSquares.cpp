#include "tools/fit/fitter/LeastSquares.h"

#include <algorithm>
#include <numeric>

namespace octile::fit {

namespace {

using Matrix = std::vector<Vector>;

constexpr int kMostIterations = 50;
constexpr double kDifference = 1e-6;
/// An iteration that gains a smaller share of the loss is the last.
constexpr double kLeastGain = 1e-4;
constexpr double kMostDamping = 1e12;

double dot(const Vector &lhs, const Vector &rhs) {
  return std::transform_reduce(lhs.begin(), lhs.end(), rhs.begin(), 0.0);
}

/// Gaussian elimination. The matrix is positive definite, so it needs no pivoting.
Vector solve(Matrix matrix, Vector values) {
  size_t size = values.size();
  for (size_t pivot = 0; pivot < size; ++pivot) {
    for (size_t row = 0; row < size; ++row) {
      if (row == pivot)
        continue;
      double factor = matrix[row][pivot] / matrix[pivot][pivot];
      for (size_t column = pivot; column < size; ++column)
        matrix[row][column] -= factor * matrix[pivot][column];
      values[row] -= factor * values[pivot];
    }
  }
  for (size_t row = 0; row < size; ++row)
    values[row] /= matrix[row][row];
  return values;
}

/// The normal equations at a point, over the coordinates that their bounds leave free to descend.
class Linearisation {
public:
  Linearisation(const std::function<Vector(const Vector &)> &residuals, const Vector &point,
                const Vector &here)
      : point(point) {
    Matrix slopes;
    for (size_t axis = 0; axis < point.size(); ++axis) {
      Vector nudged = point;
      nudged[axis] += kDifference;
      Vector slope = residuals(nudged);
      for (size_t i = 0; i < slope.size(); ++i)
        slope[i] = (slope[i] - here[i]) / kDifference;
      double downhill = -dot(slope, here);
      if (downhill < 0 ? point[axis] <= 0 : point[axis] >= 1)
        continue;
      free.push_back(axis);
      descent.push_back(downhill);
      slopes.push_back(std::move(slope));
    }
    curvature.assign(free.size(), Vector(free.size()));
    for (size_t row = 0; row < free.size(); ++row)
      for (size_t column = 0; column <= row; ++column)
        curvature[row][column] = curvature[column][row] = dot(slopes[row], slopes[column]);
  }

  /// More damping gives a shorter step, nearer to the steepest descent.
  Vector step(double damping) const {
    Matrix damped = curvature;
    for (size_t i = 0; i < free.size(); ++i)
      damped[i][i] += damping;
    Vector change = solve(std::move(damped), descent);
    Vector next = point;
    for (size_t i = 0; i < free.size(); ++i)
      next[free[i]] = std::clamp(point[free[i]] + change[i], 0.0, 1.0);
    return next;
  }

private:
  Vector point;
  std::vector<size_t> free;
  Vector descent;
  Matrix curvature;
};

} // namespace

Vector minimise(const std::function<Vector(const Vector &)> &residuals, Vector point) {
  Vector here = residuals(point);
  double damping = 1;
  for (int iteration = 0; iteration < kMostIterations; ++iteration) {
    double loss = dot(here, here);
    Linearisation local(residuals, point, here);
    while (damping < kMostDamping) {
      Vector next = local.step(damping);
      if (Vector there = residuals(next); dot(there, there) < loss) {
        point = std::move(next);
        here = std::move(there);
        break;
      }
      damping *= 4;
    }
    if (dot(here, here) >= loss * (1 - kLeastGain))
      break;
    damping /= 8;
  }
  return point;
}

} // namespace octile::fit
