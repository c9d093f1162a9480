// The compiler's C API with ownership and exceptions, driven by the command line.

#pragma once

#include "octile/runtime.hpp"
#include "runtime/Manifest.h"
#include "tools/octile/Arguments.h"

namespace octile::cli {

/// The compiler's diagnostics, ready to print as they are.
struct Diagnostics : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A spec's text and how to compile it.
struct CompileJob {
  /// Reads the spec, and any tuning file.
  explicit CompileJob(const Arguments &arguments);

  /// Plans for this GPU, within the cap of --sms.
  void target(const octile_device_info &device);

  /// Prints the entries of the tuning file that no compilation has matched.
  void printUnmatched() const;

  Arguments arguments;
  std::string source;
  octile_device_info device = {};
  std::shared_ptr<octile_tuning> tuning;
};

/// Each method throws Diagnostics when the compiler fails.
class Compilation {
public:
  explicit Compilation(const CompileJob &job);

  std::string_view emit(octile_stage stage);
  runtime::Manifest signature();
  runtime::Manifest manifest();
  std::string explain();
  std::string plan();
  void verify();
  std::vector<std::string> candidates(size_t limit);
  bool hasAssembler();
  /// With a cubin if there is an assembler, and always with PTX.
  Kernel kernel();

  void requireTuningFile(const std::string &path);
  void saveTuning(const std::string &path, std::span<const int64_t> sizes,
                  const std::string &schedule, double microseconds);

  void fill(std::span<const octile_tensor> tensors, uint64_t seed);
  /// Refuses an experiment past the simulator's limits, without touching the tensors' elements.
  void requireSimulable(std::span<const octile_tensor> tensors);
  void simulate(std::span<const octile_tensor> tensors, uint64_t seed);
  /// Returns a line on the error of each output.
  std::string check(std::span<const octile_tensor> before, std::span<const octile_tensor> after,
                    Device ranOn);

  /// Prints the warnings that have come since the last call.
  void printWarnings();

private:
  std::string takeDiagnostics();
  template <typename Result>
  Result require(Result result);

  std::unique_ptr<octile_compilation, decltype(&octile_compilation_destroy)> handle;
  size_t diagnosticsTaken = 0;
};

} // namespace octile::cli
