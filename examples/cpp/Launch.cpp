// Loads examples/dense.oct as `octile compile` stored it, launches it, and checks the product.

#include <octile/runtime.hpp>

#include <cuda_runtime_api.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <vector>

static void require(cudaError_t result) {
  if (result != cudaSuccess)
    throw std::runtime_error(cudaGetErrorString(result));
}

/// Gives a tensor device memory, with `value` in every element.
template <typename Element>
static void allocate(octile_tensor &tensor, Element value) {
  size_t bytes = octile_tensor_bytes(&tensor);
  std::vector<Element> host(bytes / sizeof(Element), value);
  require(cudaMalloc(&tensor.data, bytes));
  require(cudaMemcpy(tensor.data, host.data(), bytes, cudaMemcpyHostToDevice));
}

static void multiply(const char *path) {
  octile::Kernel kernel = octile::Kernel::load(path);
  std::printf("loaded %s\n", path);
  std::printf("running on %s\n", octile::queryDevice().name);

  // The caller describes the operands, and the kernel works out the shapes of the rest.
  constexpr int64_t kM = 300, kN = 512, kK = 1024;
  std::array<octile_tensor, 5> tensors;
  tensors.fill(octile::kUndescribed);
  auto &[a, sa, b, sb, d] = tensors;
  a = {nullptr, OCTILE_E4M3, 2, {kM, kK}, {kK, 1}};
  b = {nullptr, OCTILE_E4M3, 2, {kN, kK}, {kK, 1}};
  kernel.describe(tensors);

  constexpr uint8_t kTwoInE4M3 = 0x40;
  allocate(a, kTwoInE4M3);
  allocate(sa, 0.5F);
  allocate(b, kTwoInE4M3);
  allocate(sb, 0.25F);
  allocate(d, uint16_t{0});

  octile::LaunchOptions options;
  options.workspace_bytes = kernel.workspace(tensors);
  require(cudaMalloc(&options.workspace, options.workspace_bytes));
  kernel.launch(tensors, options);

  std::vector<uint16_t> product(kM * kN);
  require(cudaMemcpy(product.data(), d.data, octile_tensor_bytes(&d), cudaMemcpyDeviceToHost));
  constexpr uint16_t k512InBF16 = 0x4400;
  if (std::ranges::count(product, k512InBF16) != kM * kN)
    throw std::runtime_error("the product is wrong");
  std::puts("every element is 1024 * (2 * 0.5) * (2 * 0.25) = 512");
}

int main(int argc, char **argv) {
  try {
    multiply(argc > 1 ? argv[1] : "dense.json");
    return 0;
  } catch (const std::exception &error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
