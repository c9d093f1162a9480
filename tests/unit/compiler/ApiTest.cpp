// The C API: its results, its errors, and its promises about the calling process.

#include "tests/unit/compiler/Fixtures.h"

#include <csignal>
#include <dlfcn.h>
#include <thread>

namespace octile {
namespace {

using ::testing::ContainsRegex;
using ::testing::Each;
using ::testing::Not;
using ::testing::StartsWith;

std::vector<std::string> strings(const char *const *list) {
  std::vector<std::string> items;
  for (; list && *list; ++list)
    items.emplace_back(*list);
  return items;
}

TEST(Api, VersionHoldsADigest) {
  EXPECT_THAT(octile_compiler_version(), ContainsRegex("^[0-9.]+\\+[0-9a-f]{16}$"));
}

TEST(Api, ShowsNothingOfLlvm) {
  EXPECT_NE(dlsym(RTLD_DEFAULT, "octile_compilation_emit"), nullptr);
  EXPECT_EQ(dlsym(RTLD_DEFAULT, "LLVMInitializeNVPTXTarget"), nullptr);
}

TEST(Api, EmitsEveryStage) {
  Compilation compilation(kMatmul);
  EXPECT_THAT(compilation.emit(OCTILE_STAGE_ALG), HasSubstr("alg.kernel"));
  EXPECT_THAT(compilation.emit(OCTILE_STAGE_TILE), HasSubstr("tile.issue"));
  EXPECT_THAT(compilation.emit(OCTILE_STAGE_PIPE), HasSubstr("pipe.role"));
  EXPECT_THAT(compilation.emit(OCTILE_STAGE_SM90), HasSubstr("sm90.wgmma"));
  EXPECT_THAT(compilation.emit(OCTILE_STAGE_LLVM), HasSubstr("ptx_kernel"));
  EXPECT_THAT(compilation.emit(OCTILE_STAGE_PTX), HasSubstr("wgmma.mma_async"));
  EXPECT_THAT(octile_compilation_manifest(compilation), HasSubstr(octile_compiler_version()));
  EXPECT_EQ(compilation.diagnostics(), "");
}

TEST(Api, ChoosesAKernelByName) {
  std::string both = std::string(kDouble) + kMatmul;
  Compilation unnamed(both);
  EXPECT_THAT(strings(octile_compilation_kernels(unnamed)), ElementsAre("twice", "matmul"));
  EXPECT_EQ(octile_compilation_signature(unnamed), nullptr);
  EXPECT_THAT(unnamed.diagnostics(), HasSubstr("matmul"));

  Compilation named(both, [](octile_options *it) { octile_options_set_kernel(it, "twice"); });
  EXPECT_THAT(octile_compilation_signature(named), HasSubstr("\"twice\""));
}

TEST(Api, SetsParameters) {
  const char *spec = "kernel cast<format = e4m3>(x: f32[N]) -> (y: format[N]) { y[n] = x[n] }";
  Compilation compilation(spec, [](octile_options *options) {
    octile_options_set_parameter(options, "format", "e5m2");
    octile_options_set_parameter(options, "x", "f16");
  });
  EXPECT_THAT(compilation.emit(OCTILE_STAGE_ALG),
              ContainsRegex("\"x\".*<f16, 1>.*\"y\".*<e5m2, 1>"));

  Compilation wrong(spec, [](octile_options *it) { octile_options_set_parameter(it, "z", "1"); });
  EXPECT_EQ(octile_compilation_signature(wrong), nullptr);
  EXPECT_THAT(wrong.diagnostics(), HasSubstr("has no parameter or tensor 'z'"));
}

TEST(Api, ImportsTheFilesThatItIsGivenAndListsThem) {
  auto withFile = [](octile_options *options) {
    const char *path = "specs/twice.oct";
    octile_options_set_files(options, &path, &kDouble, 1);
  };
  Compilation compilation("import \"twice.oct\"\nimport \"functions.oct\"\nkernel top = twice",
                          withFile, "specs/top.oct");
  EXPECT_THAT(strings(octile_compilation_imports(compilation)), ElementsAre("specs/twice.oct"));
  EXPECT_THAT(compilation.emit(OCTILE_STAGE_ALG), HasSubstr("arith.mulf"));

  Compilation onDisk("import \"" OCTILE_SOURCE_DIR "/examples/dense.oct\"", withFile);
  EXPECT_EQ(octile_compilation_imports(onDisk), nullptr);
}

TEST(Api, VerifiesEveryKernelOfAFile) {
  EXPECT_TRUE(octile_compilation_verify(Compilation(std::string(kDouble) + kMatmul)));
  Compilation wrong(std::string(kDouble) + kMatmul + "schedule matmul { stages 900 }");
  EXPECT_FALSE(octile_compilation_verify(wrong));
  EXPECT_THAT(wrong.diagnostics(), HasSubstr("stages"));
}

TEST(Api, PlansWithBareDirectives) {
  Compilation compilation(kMatmul,
                          [](octile_options *it) { octile_options_set_schedule(it, "stages 3"); });
  EXPECT_THAT(octile_compilation_plan(compilation), HasSubstr("\"stages\": 3"));
}

TEST(Api, ACandidateIsASchedule) {
  Compilation compilation(kMatmul);
  std::vector<std::string> candidates = strings(octile_compilation_candidates(compilation, 3));
  ASSERT_EQ(candidates.size(), 3U);
  EXPECT_THAT(octile_compilation_explain(compilation), StartsWith(candidates.front()));

  Compilation other(kMatmul, [&](octile_options *options) {
    octile_options_set_schedule(options, candidates.back().c_str());
  });
  EXPECT_THAT(octile_compilation_explain(other), StartsWith(candidates.back()));
}

TEST(Api, ReportsAFaultInTheSpecOnce) {
  Compilation compilation("kernel k(x: f32[N]) -> (y: f32[N]) {\n  y[n] = z[n]\n}\n");
  size_t size = 1;
  EXPECT_EQ(octile_compilation_emit(compilation, OCTILE_STAGE_PTX, &size), nullptr);
  EXPECT_EQ(size, 0U);
  std::string first = compilation.diagnostics();
  EXPECT_THAT(first, StartsWith("test.oct:2:10: error: "));

  EXPECT_EQ(octile_compilation_kernels(compilation), nullptr);
  EXPECT_EQ(octile_compilation_manifest(compilation), nullptr);
  EXPECT_EQ(octile_compilation_explain(compilation), nullptr);
  EXPECT_EQ(octile_compilation_candidates(compilation, 1), nullptr);
  EXPECT_EQ(octile_compilation_statistic(compilation, OCTILE_STATISTIC_REGISTERS), -1);
  EXPECT_FALSE(octile_compilation_simulate(compilation, nullptr, 0, 0, 0));
  EXPECT_EQ(compilation.diagnostics(), first);
}

TEST(Api, TakesNullForEveryString) {
  octile_compilation *compilation = octile_compilation_create(nullptr, 9, nullptr, nullptr);
  EXPECT_EQ(octile_compilation_manifest(compilation), nullptr);
  EXPECT_THAT(octile_compilation_diagnostics(compilation), HasSubstr("error: "));
  octile_compilation_destroy(compilation);

  Compilation defaults(kDouble, [](octile_options *options) {
    octile_options_set_kernel(options, nullptr);
    octile_options_set_schedule(options, nullptr);
    octile_options_set_ptxas(options, nullptr);
  });
  EXPECT_NE(octile_compilation_manifest(defaults), nullptr);
}

TEST(Api, NamesABadOption) {
  auto errorWith = [](const Compilation::Configure &configure) {
    Compilation compilation(kMatmul, configure);
    EXPECT_EQ(octile_compilation_manifest(compilation), nullptr);
    return compilation.diagnostics();
  };
  EXPECT_THAT(errorWith([](auto *it) { octile_options_set_sm_count(it, 0); }),
              HasSubstr("the SM count is 0"));
  EXPECT_THAT(errorWith([](auto *it) { octile_options_set_bandwidth(it, -1); }),
              HasSubstr("the bandwidth in GB/s is -1"));
  EXPECT_THAT(errorWith([](auto *it) { octile_options_set_size(it, "Q", 1); }), HasSubstr("'Q'"));
  EXPECT_THAT(errorWith([](auto *it) { octile_options_set_size(it, "M", -5); }), HasSubstr("-5"));
  EXPECT_THAT(errorWith([](auto *it) { octile_options_set_schedule(it, "schedule matmul { x }"); }),
              StartsWith("<schedule>:1:"));
}

TEST(Api, RefusesAnUnknownStage) {
  Compilation compilation(kDouble);
  EXPECT_EQ(compilation.emit(static_cast<octile_stage>(7)), "");
  EXPECT_THAT(compilation.diagnostics(), HasSubstr("no stage 7"));
}

TEST(Api, KeepsTheFileNameOutOfTheCode) {
  Compilation plain(kDouble);
  Compilation odd(kDouble, {}, "x\";\n.entry stray() { ret; }\n//.oct");
  ASSERT_NE(plain.emit(OCTILE_STAGE_PTX), "");
  EXPECT_EQ(odd.emit(OCTILE_STAGE_PTX), plain.emit(OCTILE_STAGE_PTX));
  EXPECT_STREQ(octile_compilation_manifest(odd), octile_compilation_manifest(plain));
}

TEST(Api, ThreadsGetTheCodeThatOneWould) {
  auto compile = [] {
    return Compilation(kMatmul, [](auto *it) { octile_options_set_size(it, "M", 16); })
        .emit(OCTILE_STAGE_PTX);
  };
  // The threads go first, so that they also race to initialise LLVM.
  std::vector<std::string> results(6);
  {
    std::vector<std::jthread> threads;
    for (std::string &result : results)
      threads.emplace_back([&] { result = compile(); });
  }
  std::string alone = compile();
  ASSERT_NE(alone, "");
  EXPECT_THAT(results, Each(alone));
}

/// kDouble, with tensors for it.
struct HostRun : ::testing::Test {
  bool simulate() { return octile_compilation_simulate(compilation, tensors, 2, 0, 2); }
  const char *check() {
    return octile_compilation_check_simulated(compilation, tensors, tensors, 2);
  }

  Compilation compilation{kDouble};
  std::vector<float> x = std::vector<float>(300 * 256);
  std::vector<float> y = x;
  octile_tensor tensors[2] = {asMatrix(x, 300), asMatrix(y, 300)};
};

TEST_F(HostRun, FillsSimulatesAndChecks) {
  ASSERT_TRUE(octile_compilation_fill(compilation, tensors, 2, 1));
  ASSERT_TRUE(simulate()) << compilation.diagnostics();
  EXPECT_NE(x.back(), 0);
  EXPECT_EQ(y.back(), 2 * x.back());
  EXPECT_NE(check(), nullptr);

  y[7] += 1;
  EXPECT_EQ(check(), nullptr);
  EXPECT_THAT(compilation.diagnostics(), HasSubstr("differs from the reference"));
}

TEST_F(HostRun, RefusesTensorsThatDoNotFit) {
  EXPECT_FALSE(octile_compilation_fill(compilation, tensors, 1, 0));
  tensors[1].shape[0] = 299;
  EXPECT_FALSE(octile_compilation_can_simulate(compilation, tensors, 2));
  EXPECT_FALSE(simulate());
  EXPECT_THAT(compilation.diagnostics(), HasSubstr("299"));
  EXPECT_THAT(compilation.diagnostics(), Not(HasSubstr("internal")));
}

TEST_F(HostRun, CanBeAbandoned) {
  octile_compilation_set_progress(compilation, [](void *, double) { return false; }, nullptr);
  EXPECT_FALSE(simulate());
  octile_compilation_set_progress(compilation, nullptr, nullptr);
  EXPECT_TRUE(simulate());
}

// The progress callback runs deep inside the library, so it can stand in for a fault there.
TEST_F(HostRun, SurvivesACrash) {
  auto crash = [](void *, double) -> bool { std::abort(); };
  octile_compilation_set_progress(compilation, crash, nullptr);
  EXPECT_FALSE(simulate());
  EXPECT_THAT(compilation.diagnostics(), HasSubstr("internal fault in Octile (signal 6)"));
  EXPECT_EQ(compilation.emit(OCTILE_STAGE_PTX), "");
  EXPECT_NE(Compilation(kDouble).emit(OCTILE_STAGE_PTX), "");
}

TEST_F(HostRun, SurvivesAnException) {
  auto fail = [](void *, double) -> bool { throw std::runtime_error("out of luck"); };
  octile_compilation_set_progress(compilation, fail, nullptr);
  EXPECT_FALSE(simulate());
  EXPECT_THAT(compilation.diagnostics(), HasSubstr("internal fault in Octile (out of luck)"));
}

TEST(Api, LeavesSignalHandlersAsTheyWere) {
  void (*ours)(int) = [](int) {};
  auto previous = std::signal(SIGBUS, ours);
  EXPECT_NE(Compilation(kDouble).emit(OCTILE_STAGE_PTX), "");
  EXPECT_EQ(std::signal(SIGBUS, previous), ours);
}

} // namespace
} // namespace octile
