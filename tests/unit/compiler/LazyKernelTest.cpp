// A swept kernel for a C caller, whose variants compile as calls need them.

#include "octile/runtime.hpp"
#include "tests/unit/compiler/Fixtures.h"

#include <array>
#include <fstream>

namespace octile {
namespace {

using ::testing::IsEmpty;

struct LazyKernel : ::testing::Test {
  /// An assembler that counts its runs. `body` is the rest of its script.
  std::string assembler(const std::string &body = "") {
    std::string path = folder / "ptxas";
    std::ofstream(path) << "#!/bin/sh\nprintf x >> '" << folder / "runs" << "'\n"
                        << "echo cubin > \"$5\"\n"
                        << body << "\n";
    std::filesystem::permissions(path, std::filesystem::perms::owner_all);
    return path;
  }

  size_t runs() {
    std::error_code none;
    size_t size = std::filesystem::file_size(folder / "runs", none);
    return none ? 0 : size;
  }

  Kernel make(const std::string &ptxas) {
    Compilation compilation(kMatmul, [&](octile_options *options) {
      octile_options_set_size(options, "N", 4096);
      octile_options_set_size(options, "K", 512);
      octile_options_set_sweep(options, "M");
      octile_options_set_ptxas(options, ptxas.c_str());
    });
    auto collect = [](void *text, const char *more) { *static_cast<std::string *>(text) += more; };
    return Kernel(octile_compilation_lazy_kernel(compilation, collect, &warnings));
  }

  /// Lays out a call's tensors, which needs the variant that would run. Gives its number.
  static size_t use(const Kernel &kernel, int64_t rows) {
    std::vector<octile_tensor> tensors(5, kUndescribed);
    std::array<int64_t, 3> sizes = {rows, -1, -1};
    LaunchOptions options;
    options.sizes = sizes.data();
    kernel.describe(tensors, options);
    return kernel.choose(tensors, options);
  }

  TemporaryFolder folder;
  std::string warnings;
};

TEST_F(LazyKernel, CompilesEachVariantOnceAndOnlyWhenItIsNeeded) {
  Kernel kernel = make(assembler());
  EXPECT_GT(octile_kernel_variant_count(kernel.get()), 4);
  EXPECT_LE(octile_kernel_variant_count(kernel.get()), 16);
  EXPECT_EQ(runs(), 0);
  EXPECT_EQ(use(kernel, 1), 0);
  EXPECT_EQ(use(kernel, 2), 0);
  EXPECT_EQ(runs(), 1);
  EXPECT_NE(use(kernel, 3000), 0);
  EXPECT_EQ(runs(), 2);
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_F(LazyKernel, AVariantThatFailsFailsItsCall) {
  Kernel kernel = make(assembler("echo out of memory; exit 1"));
  EXPECT_THAT(ERROR_OF(use(kernel, 1)), HasSubstr("out of memory"));
  assembler();
  EXPECT_EQ(use(kernel, 1), 0);
}

TEST_F(LazyKernel, CannotBeSaved) {
  EXPECT_THAT(ERROR_OF(make(assembler()).save(folder / "a.json")), HasSubstr("has no code"));
}

constexpr const char *kSpill = R"(echo "Compiling entry function 'octile_matmul_0_0' for 'sm_90a'
  8 bytes stack frame, 8 bytes spill stores, 8 bytes spill loads")";

TEST_F(LazyKernel, ASpillThatNoScheduleAvoidsIsAWarning) {
  use(make(assembler(kSpill)), 3000);
  EXPECT_EQ(runs(), 4);
  EXPECT_THAT(warnings, HasSubstr("spills 8 bytes"));
}

TEST_F(LazyKernel, AMatmulThatSpillsTakesTheNextSchedule) {
  std::string onlyAtFirst = "[ $(cat '" + folder / "runs" + "') = x ] || exit 0\n";
  std::string ptxas = assembler(onlyAtFirst + kSpill);
  Compilation compilation(
      kMatmul, [&](octile_options *options) { octile_options_set_ptxas(options, ptxas.c_str()); });
  Kernel kernel(octile_compilation_kernel(compilation));
  EXPECT_EQ(runs(), 2);
  EXPECT_STRNE(kernel.manifest(), octile_compilation_manifest(compilation));
  EXPECT_THAT(compilation.diagnostics(), IsEmpty());
}

} // namespace
} // namespace octile
