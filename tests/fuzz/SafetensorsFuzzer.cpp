// Any bytes are either refused with an Error, or are a file of inputs that loads within its
// tensors.

#include "runtime/Error.h"
#include "tools/octile/TensorFile.h"

#include <algorithm>

using namespace octile::cli;
using namespace octile::runtime;

/// Has a transposed tensor, a packed one, a scalar, and an output that is added into.
static Manifest signature() {
  Expr m{Expr::Kind::Size, 0, {}}, k{Expr::Kind::Size, 1, {}};
  Expr blocks{Expr::Kind::CeilDiv, 0, {k, {Expr::Kind::Constant, 4, {}}}};
  Manifest manifest;
  manifest.sizes = {{"M", {}}, {"K", {}}};
  manifest.tensors = {{"a", Format::E4M3, Access::Input, {m, k}, 1},
                      {"s", Format::F32, Access::Input, {m, blocks}, 0},
                      {"p", Format::E5M6, Access::Input, {m, k}, 1},
                      {"t", Format::E8M0, Access::Input, {}},
                      {"d", Format::BF16, Access::Accumulate, {m}}};
  return manifest;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static const Manifest manifest = signature();
  try {
    InputFile file("input", std::string(reinterpret_cast<const char *>(data), size));
    std::vector<int64_t> sizes = file.sizes(manifest);
    if (std::ranges::max(sizes) > 256) // The memory would only slow the search.
      return 0;
    Workload workload(manifest, sizes);
    workload.poison();
    file.load(workload);
  } catch (const Error &) {
    return 0;
  }
  return 0;
}
