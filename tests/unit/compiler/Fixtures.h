// What the tests of the compiler's C API share.

#pragma once

#include "octile/compiler.h"
#include "tests/unit/runtime/Support.h"

#include <functional>

namespace octile {

constexpr const char *kDouble = "kernel twice(x: f32[M, N]) -> (y: f32[M, N]) {\n"
                                "  y[m, n] = 2 * x[m, n]\n"
                                "}\n";

constexpr const char *kMatmul =
    "kernel matmul(a: e4m3[M, K], sa: f32[M, K/128] major M,\n"
    "              b: e4m3[N, K], sb: f32[N/128, K/128]) -> (d: bf16[M, N]) {\n"
    "  d[m, n] = sum(a[m, k] * sa[m, k/128] * b[n, k] * sb[n/128, k/128])\n"
    "}\n";

/// Owns a compilation, and passes for one.
class Compilation {
public:
  using Configure = std::function<void(octile_options *)>;

  explicit Compilation(const std::string &source, const Configure &configure = {},
                       const char *fileName = "test.oct") {
    octile_options *options = octile_options_create();
    if (configure)
      configure(options);
    handle = octile_compilation_create(source.data(), source.size(), fileName, options);
    octile_options_destroy(options);
  }
  Compilation(const Compilation &) = delete;
  Compilation &operator=(const Compilation &) = delete;
  ~Compilation() { octile_compilation_destroy(handle); }

  operator octile_compilation *() const { return handle; }

  /// Empty after a failure.
  std::string emit(octile_stage stage) const {
    size_t size = 0;
    const char *code = octile_compilation_emit(handle, stage, &size);
    return code ? std::string(code, size) : "";
  }

  std::string diagnostics() const { return octile_compilation_diagnostics(handle); }

private:
  octile_compilation *handle;
};

/// The elements as a row-major matrix.
inline octile_tensor asMatrix(std::vector<float> &elements, int64_t rows) {
  int64_t columns = std::ssize(elements) / rows;
  return {elements.data(), OCTILE_F32, 2, {rows, columns}, {4 * columns, 4}};
}

} // namespace octile
