// A kernel's code as loaded into one context, and the launches of its functions.

#pragma once

#include "runtime/Artifact.h"
#include "runtime/Device.h"
#include "runtime/Grid.h"

#include <map>
#include <mutex>

namespace octile::runtime {

/// Must be made and used with its context current.
class Module {
public:
  Module(const Artifact &artifact, const Manifest &manifest, int device,
         unsigned long long contextId);
  ~Module();
  Module(const Module &) = delete;
  Module &operator=(const Module &) = delete;

  bool isIn(unsigned long long context) const { return contextId == context; }

  Grid gridOf(const Plan &plan, size_t index, const octile_launch_options &options) const;
  /// Queues each of the plan's launches that has work.
  void launch(const Plan &plan, const octile_launch_options &options) const;

private:
  struct Function {
    cuda::Function handle = nullptr;
    /// The clusters that the device holds at once.
    int resident = 0;
  };

  Function prepare(const Launch &launch) const;
  /// As Plan::evaluate, but with valid memory for an empty tensor.
  ParameterValue evaluate(const Plan &plan, const Parameter &parameter, cuda::Stream stream) const;
  cuda::Address standIn(const Plan &plan, int tensor, cuda::Stream stream) const;
  cuda::Address zeros(size_t bytes, cuda::Stream stream) const;

  int device;
  unsigned long long contextId;
  int smCount;
  cuda::Module handle = nullptr;
  /// By variant, then by launch.
  std::vector<std::vector<Function>> functions;
  /// What stands in for empty tensors, by size.
  mutable std::map<size_t, cuda::Address> zeroBuffers;
  mutable std::mutex zerosMutex;
};

} // namespace octile::runtime
