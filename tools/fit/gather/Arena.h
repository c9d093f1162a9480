// Device memory that is filled once with realistic data, and lent to one shape after another.

#pragma once

#include "tools/fit/gather/Draw.h"
#include "tools/octile/Gpu.h"

namespace octile::fit {

/// The arguments of some calls of a shape. No two calls share an operand or a result.
struct Arguments {
  /// In the order of the manifest.
  std::vector<int64_t> sizes;
  std::vector<std::vector<octile_tensor>> copies;
};

/// It needs a DeviceScope that outlives it.
class Arena {
public:
  explicit Arena(Random &random);

  /// Takes back what was lent before. `kernel` is any of the shape's.
  Arguments lend(const Shape &shape, const Kernel &kernel, size_t copies, Random &random);

  const cli::DeviceBuffer workspace;

private:
  /// Memory in which any piece is a valid tensor of one kind.
  struct Pool {
    explicit Pool(size_t size) : buffer(size) {}

    void fillWith(std::span<const std::byte> pattern) const;
    void *take(size_t bytes);

    cli::DeviceBuffer buffer;
    size_t used = 0;
  };

  void *upload(std::span<const int32_t> values);

  Pool operands, scales, indices, results;
};

} // namespace octile::fit
