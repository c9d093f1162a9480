// What `run`, `bench` and `tune` share: a kernel, a value for each of its sizes, and data.

#pragma once

#include "tools/octile/Compilation.h"
#include "tools/octile/TensorFile.h"

namespace octile::cli {

class Experiment {
public:
  /// Reads and checks the spec. Each size takes its value from --size, or else from --inputs if
  /// that is given and --hint if not; those two leave it a run-time value.
  explicit Experiment(const Arguments &arguments);

  /// Poisons the workload, then fills it from the input file or with seeded random data.
  void fill(Workload &workload, Compilation &compilation) const;

  /// Such as "dense (M=128, N=4096, K=7168)".
  std::string title() const;

  /// The options of a launch on the first GPU.
  LaunchOptions launchOptions() const;

  CompileJob job;
  runtime::Manifest signature;
  /// In the order of the signature.
  std::vector<int64_t> sizes;

private:
  std::optional<InputFile> inputs;
};

} // namespace octile::cli
