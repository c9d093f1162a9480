// How the compiler finds and runs ptxas, and what it makes of the report.

#include "tests/unit/compiler/Fixtures.h"

#include <fstream>

namespace octile {
namespace {

namespace fs = std::filesystem;
using ::testing::IsEmpty;
using ::testing::StartsWith;

/// Sets an environment variable, or with null removes it, for as long as it lives.
class Variable {
public:
  Variable(const char *name, const char *value) : name(name) {
    if (const char *old = std::getenv(name))
      previous = old;
    assign(value);
  }
  ~Variable() { assign(previous ? previous->c_str() : nullptr); }

private:
  void assign(const char *value) { value ? setenv(name, value, 1) : unsetenv(name); }

  const char *name;
  std::optional<std::string> previous;
};

struct Ptxas : ::testing::Test {
  /// Writes a shell script called ptxas in a new folder, and returns its path.
  std::string script(const std::string &subfolder, const std::string &body) {
    fs::create_directory(folder / subfolder);
    std::string path = folder / subfolder + "/ptxas";
    std::ofstream(path) << "#!/bin/sh\n" << body << "\n";
    fs::permissions(path, fs::perms::owner_all);
    return path;
  }

  static Compilation::Configure with(const std::string &ptxas) {
    return [=](octile_options *options) { octile_options_set_ptxas(options, ptxas.c_str()); };
  }

  /// The machine's own ptxas, or empty.
  static std::string installed() {
    Compilation compilation(kDouble);
    const char *path = octile_compilation_ptxas(compilation);
    return path ? path : "";
  }

  TemporaryFolder folder;
};

TEST_F(Ptxas, MakesTheSameCleanCubinEachTime) {
  if (installed().empty())
    GTEST_SKIP() << "needs ptxas";
  Compilation compilation(kMatmul);
  EXPECT_THAT(compilation.emit(OCTILE_STAGE_CUBIN), StartsWith("\177ELF"));
  EXPECT_GT(octile_compilation_statistic(compilation, OCTILE_STATISTIC_REGISTERS), 32);
  EXPECT_EQ(octile_compilation_statistic(compilation, OCTILE_STATISTIC_SPILL_BYTES), 0);
  EXPECT_EQ(octile_compilation_statistic(compilation, OCTILE_STATISTIC_PERFORMANCE_NOTES), 0);
  EXPECT_EQ(compilation.diagnostics(), "");
  EXPECT_TRUE(Compilation(kMatmul).emit(OCTILE_STAGE_CUBIN) ==
              compilation.emit(OCTILE_STAGE_CUBIN));
}

TEST_F(Ptxas, WarnsOfARealSpill) {
  if (installed().empty())
    GTEST_SKIP() << "needs ptxas";
  std::string unoptimised = script("slow", "exec '" + installed() + "' -O0 \"$@\"");
  Compilation compilation(kMatmul + std::string("schedule matmul { tile m 128, n 256, k 128 }"),
                          with(unoptimised));
  EXPECT_GT(octile_compilation_statistic(compilation, OCTILE_STATISTIC_SPILL_BYTES), 0);
  EXPECT_THAT(compilation.diagnostics(), HasSubstr("bytes of registers to memory"));
}

TEST_F(Ptxas, ReadsAReport) {
  Compilation compilation(kDouble, with(script("bin", R"(
echo cubin > "$5"
cat <<END
ptxas info    : (C7514) Potential Performance Loss: wgmma.mma_async instructions are serialized in the function 'twice'
ptxas info    : Compiling entry function 'twice' for 'sm_90a'
    128 bytes stack frame, 248 bytes spill stores, 300 bytes spill loads
ptxas info    : Used 40 registers, used 0 barriers
ptxas info    : Compiling entry function 'other' for 'sm_90a'
    8 bytes stack frame, 8 bytes spill stores, 8 bytes spill loads
ptxas info    : Used 168 registers, used 1 barriers
END)")));
  EXPECT_EQ(compilation.emit(OCTILE_STAGE_CUBIN), "cubin\n");
  EXPECT_EQ(octile_compilation_statistic(compilation, OCTILE_STATISTIC_REGISTERS), 168);
  EXPECT_EQ(octile_compilation_statistic(compilation, OCTILE_STATISTIC_SPILL_BYTES), 256);
  EXPECT_EQ(octile_compilation_statistic(compilation, OCTILE_STATISTIC_PERFORMANCE_NOTES), 1);
  EXPECT_THAT(compilation.diagnostics(), StartsWith("test.oct:1:"));
  EXPECT_THAT(compilation.diagnostics(), HasSubstr("warning: 'twice' spills 248 bytes"));
  EXPECT_THAT(compilation.diagnostics(), HasSubstr("warning: ptxas made slow code: (C7514)"));
}

TEST_F(Ptxas, PathsStayTextAndNoFileIsLeft) {
  std::string awkward = "a b;$(exit 1) 'c' \"d\" 100%";
  std::string ptxas = script(awkward, R"(cp "$3" "$5")");
  std::string scratch = folder / (awkward + " scratch");
  fs::create_directory(scratch);
  Variable temporary("TMPDIR", scratch.c_str());

  Compilation compilation(kDouble, with(ptxas));
  EXPECT_EQ(compilation.emit(OCTILE_STAGE_CUBIN), compilation.emit(OCTILE_STAGE_PTX));
  EXPECT_THAT(compilation.diagnostics(), IsEmpty());
  EXPECT_TRUE(fs::is_empty(scratch));
}

TEST_F(Ptxas, SaysWhyThereIsNoCubin) {
  auto errorWith = [](const std::string &ptxas) {
    Compilation compilation(kDouble, with(ptxas));
    EXPECT_EQ(compilation.emit(OCTILE_STAGE_CUBIN), "");
    EXPECT_NE(compilation.emit(OCTILE_STAGE_PTX), "");
    return compilation.diagnostics();
  };
  EXPECT_THAT(errorWith(""), HasSubstr("a cubin needs ptxas from CUDA 12.8 or later"));
  EXPECT_THAT(errorWith(folder / "missing"), HasSubstr("cannot run ptxas at"));
  EXPECT_THAT(errorWith(script("a", "echo too old >&2; exit 1")), HasSubstr("failed: too old"));
  EXPECT_THAT(errorWith(script("b", "kill -KILL $$")), HasSubstr("failed: Killed"));
  EXPECT_THAT(errorWith(script("mute", "exit 3")), HasSubstr("failed: exit status 3"));
  EXPECT_THAT(errorWith(script("c", "true")), HasSubstr("wrote no cubin"));

  std::string ptxas = script("d", "true");
  Variable temporary("TMPDIR", (folder / "missing").c_str());
  EXPECT_THAT(errorWith(ptxas), HasSubstr("set TMPDIR"));
}

TEST_F(Ptxas, PassesOverOneThatIsTooOld) {
  script("old", "echo 'Cuda compilation tools, release 12.4, V12.4.131'");
  std::string recent = script("new", "echo 'Cuda compilation tools, release 12.8, V12.8.61'");
  Variable unchosen("OCTILE_PTXAS", nullptr);
  Variable path("PATH", (folder / "old" + ":" + folder / "new").c_str());
  EXPECT_EQ(installed(), recent);
}

TEST_F(Ptxas, NvidiasWheelComesBeforeTheToolkit) {
  const char *banner = "echo 'Cuda compilation tools, release 13.0, V13.0.88'";
  fs::create_directories(folder / "site/nvidia/cu13");
  std::string wheel = script("site/nvidia/cu13/bin", banner);
  script("toolkit", banner);
  Variable unchosen("OCTILE_PTXAS", nullptr);
  Variable path("PATH", (folder / "toolkit").c_str());
  Compilation compilation(kDouble, [&](octile_options *options) {
    octile_options_set_python_path(options, (":/nowhere:" + folder / "site").c_str());
  });
  EXPECT_EQ(octile_compilation_ptxas(compilation), wheel);
}

TEST_F(Ptxas, TheOptionComesBeforeTheEnvironment) {
  Variable chosen("OCTILE_PTXAS", "/from/environment");
  EXPECT_EQ(installed(), "/from/environment");
  EXPECT_STREQ(octile_compilation_ptxas(Compilation(kDouble, with("/from/option"))),
               "/from/option");
  EXPECT_EQ(octile_compilation_ptxas(Compilation(kDouble, with(""))), nullptr);
}

} // namespace
} // namespace octile
