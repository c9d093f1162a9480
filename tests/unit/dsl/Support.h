// Specs from strings and files, and tensors to run them on.

#pragma once

#include "dsl/reference/Reference.h"

#include <map>
#include <string>

namespace octile::dsl::test {

using Subscripts = std::vector<int64_t>;
using Sizes = std::map<std::string, int64_t>;

/// The text of a file, given its path in the repository.
std::string readFile(const std::string &path);

/// The paths of the specs in examples/, in order.
std::vector<std::string> examplePaths();

/// Throws SpecError.
std::vector<Kernel> checkText(const std::string &text);

/// The kernel of that name in examples/`file`.
Kernel example(const std::string &file, const std::string &name);

/// The message and the notes of the error in `text`, one on each line, or "" if it has none.
std::string errorIn(const std::string &text);

/// A tensor for each of a kernel's, with padded rows. Every byte starts as 0xff, which is NaN.
class Tensors {
public:
  /// `sizes` may name more than the kernel has.
  Tensors(const Kernel &kernel, const Sizes &sizes);
  Tensors(const Tensors &other);

  const TensorView &operator[](const std::string &name) const;
  double get(const std::string &name, const Subscripts &subscripts) const;
  void set(const std::string &name, const Subscripts &subscripts, double value);
  /// All the elements, in row-major order.
  std::vector<double> getAll(const std::string &name) const;
  void setAll(const std::string &name, const std::vector<double> &values);

  void fillRandom(uint64_t seed) { dsl::fillRandom(kernel, sizes, views, seed); }
  /// A copy with the outputs written.
  Tensors evaluated() const;
  Report check(const Tensors &after, const CheckOptions &options = {}) const {
    return dsl::check(kernel, sizes, views, after.views, options);
  }

private:
  const Kernel &kernel;
  std::vector<int64_t> sizes;
  std::vector<std::vector<std::byte>> buffers;
  std::vector<TensorView> views;
};

} // namespace octile::dsl::test
