// A small signature for the tests of the command's tensors.

#pragma once

#include "tests/unit/runtime/Support.h"
#include "tools/octile/Workload.h"

namespace octile::cli {

/// `(a: e4m3[M, N] major M) -> (d: e4m3[M, N] major M)`, where d is written or added into.
inline runtime::Manifest transposedSignature(runtime::Access output = runtime::Access::Output) {
  using namespace runtime;
  std::vector<Expr> shape = {{Expr::Kind::Size, 0, {}}, {Expr::Kind::Size, 1, {}}};
  Manifest manifest;
  manifest.sizes = {{"M", {}}, {"N", {}}};
  manifest.tensors = {{"a", Format::E4M3, Access::Input, shape, 0},
                      {"d", Format::E4M3, output, shape, 0}};
  return manifest;
}

inline Workload poisoned(const runtime::Manifest &signature, const std::vector<int64_t> &sizes) {
  Workload workload(signature, sizes);
  workload.poison();
  return workload;
}

inline char *dataOf(const Workload &workload, size_t tensor) {
  return static_cast<char *>(workload.views()[tensor].data);
}

} // namespace octile::cli
