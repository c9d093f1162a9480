// Runs a compilation on tensors in host memory: random inputs, the simulator and the reference.

#include "codegen/api/HostRun.h"

#include "dsl/reference/Reference.h"
#include "runtime/Error.h"
#include "runtime/Plan.h"

using namespace mlir;

namespace octile::codegen {
namespace {

using lowering::Level;

/// Tensors as the reference takes them, with the sizes that their shapes imply.
struct Arguments {
  runtime::Sizes sizes;
  std::vector<dsl::TensorView> views = {};
};

std::optional<Arguments> bind(Compilation &compilation, HostCall call) {
  const runtime::Manifest *signature = compilation.signature();
  if (!signature)
    return std::nullopt;
  try {
    Arguments arguments{runtime::Sizes(*signature, call.tensors, call.sizes)};
    for (auto [tensor, declared] : llvm::zip(call.tensors, signature->tensors)) {
      if (tensor.rank == runtime::kUnknown || (!tensor.data && !runtime::isEmpty(tensor)))
        runtime::fail(OCTILE_INVALID_ARGUMENT, "'", declared.name, "' has no data");
      arguments.views.push_back({static_cast<std::byte *>(tensor.data),
                                 static_cast<dsl::Format>(declared.format),
                                 {tensor.shape, tensor.shape + tensor.rank},
                                 {tensor.strides, tensor.strides + tensor.rank},
                                 declared.major});
    }
    return arguments;
  } catch (const runtime::Error &error) {
    compilation.error() << error.what();
    return std::nullopt;
  }
}

/// How many products the tensor cores add up on their own, in the variant that `call` runs.
std::optional<int64_t> promotionInterval(Compilation &compilation, HostCall call) {
  const runtime::Manifest &manifest = *compilation.manifest();
  try {
    size_t variant = chooseVariant(manifest, runtime::Sizes(manifest, call.tensors, call.sizes));
    auto kernels = compilation.moduleAt(Level::Sm90).getOps<alg::KernelOp>();
    return lowering::promotionInterval(*std::next(kernels.begin(), static_cast<int>(variant)));
  } catch (const runtime::Error &error) {
    compilation.error() << error.what();
    return std::nullopt;
  }
}

ArrayRef<octile_tensor> asArray(HostCall call) {
  return {call.tensors.data(), call.tensors.size()};
}

} // namespace

bool fillInputs(Compilation &compilation, HostCall call, uint64_t seed) {
  std::optional<Arguments> arguments = bind(compilation, call);
  if (arguments)
    dsl::fillRandom(*compilation.kernel(), arguments->sizes.values(), arguments->views, seed);
  return arguments.has_value();
}

bool canSimulate(Compilation &compilation, HostCall call) {
  const runtime::Manifest *manifest = compilation.manifest();
  return manifest && succeeded(sim::checkLimits(compilation.moduleAt(Level::Sm90), *manifest,
                                                asArray(call), call.sizes));
}

bool simulate(Compilation &compilation, HostCall call, sim::Options options) {
  options.sizes = call.sizes;
  const runtime::Manifest *manifest = compilation.manifest();
  return manifest && succeeded(sim::simulate(compilation.moduleAt(Level::Sm90), *manifest,
                                             asArray(call), options));
}

std::optional<std::string> checkOutputs(Compilation &compilation, HostCall before, HostCall after,
                                        Device device) {
  std::optional<Arguments> old = bind(compilation, before);
  std::optional<Arguments> now = old ? bind(compilation, after) : std::nullopt;
  if (!now || !compilation.manifest())
    return std::nullopt;
  if (!llvm::equal(old->sizes.values(), now->sizes.values())) {
    compilation.error() << "the tensors from before and after the run differ in shape";
    return std::nullopt;
  }

  std::optional<int64_t> interval = promotionInterval(compilation, after);
  if (!interval)
    return std::nullopt;
  dsl::CheckOptions options;
  options.promoteEvery = *interval;
  options.truncates = device == Device::Gpu;
  dsl::Report report =
      dsl::check(*compilation.kernel(), now->sizes.values(), old->views, now->views, options);
  if (report.passed())
    return report.str();
  compilation.error() << "the result differs from the reference\n"
                      << StringRef(report.str()).rtrim().str();
  return std::nullopt;
}

} // namespace octile::codegen
