// A hand-made manifest for the runtime's tests, and tensors that suit it.

#pragma once

#include "runtime/ManifestJson.h"
#include "runtime/Plan.h"
#include "tests/unit/runtime/Support.h"

namespace octile::runtime::fixtures {

enum SizeIndex { M, N, K };
enum TensorIndex { A, Scales, B, D };

inline Expr constant(int64_t value) { return {Expr::Kind::Constant, value, {}}; }
inline Expr size(SizeIndex index) { return {Expr::Kind::Size, index, {}}; }
inline Expr binary(Expr::Kind kind, const Expr &lhs, const Expr &rhs) {
  return {kind, 0, {lhs, rhs}};
}
inline Expr blocks(SizeIndex index) {
  return binary(Expr::Kind::CeilDiv, size(index), constant(128));
}

/// A matmul with two variants. Up to 16 rows it takes two launches and a workspace.
inline Manifest matmulManifest() {
  Launch tiles;
  tiles.function = "tiles";
  tiles.parameters = {TensorMapParameter{A, {1, 0}, {128, 64}, 128},
                      TensorMapParameter{D, {1, 0}, {32, 16}, 64}, AddressParameter{Scales},
                      StrideParameter{Scales, 1}, ValueParameter{blocks(K)}};
  tiles.work = binary(Expr::Kind::Mul, blocks(M), blocks(N));
  tiles.threads = 384;
  tiles.cluster = 2;
  tiles.sharedBytes = 200 * 1024;
  tiles.dependent = true;

  Launch partial = tiles, reduce = tiles;
  partial.function = "partial";
  partial.parameters[2] = AddressParameter{5};
  reduce.function = "reduce";
  reduce.cluster = 1;
  reduce.dependent = false;

  Manifest manifest;
  manifest.kernel = "matmul";
  manifest.compiler = "test";
  manifest.sizes = {{"M", {}}, {"N", {}}, {"K", {}}};
  manifest.tensors = {{"a", Format::E4M3, Access::Input, {size(M), size(K)}, 1, 16},
                      {"sa", Format::F32, Access::Input, {size(M), blocks(K)}, 0, 4},
                      {"b", Format::E4M3, Access::Input, {size(N), size(K)}, 1, 16},
                      {"d", Format::BF16, Access::Output, {size(M), size(N)}, 1, 16}};
  manifest.variants = {{binary(Expr::Kind::LessEqual, size(M), constant(16)),
                        "few rows",
                        {{"counts", Format::I32, Access::Workspace, {blocks(N)}},
                         {"sums", Format::F32, Access::Workspace, {size(M), size(N)}, 1}},
                        {partial, reduce}},
                       {std::nullopt, "many rows", {}, {tiles}}};
  return manifest;
}

/// Tensors at made-up addresses, which nothing reads.
inline std::vector<octile_tensor> matmulTensors(int64_t m, int64_t n, int64_t k) {
  Manifest manifest = matmulManifest();
  std::vector<octile_tensor> tensors(manifest.tensors.size(), kUndescribed);
  Sizes sizes(manifest, tensors, std::array{m, n, k}.data());
  for (size_t i = 0; i < tensors.size(); ++i) {
    tensors[i] = sizes.describe(manifest.tensors[i]);
    tensors[i].data = reinterpret_cast<void *>((i + 1) << 40);
  }
  return tensors;
}

} // namespace octile::runtime::fixtures
