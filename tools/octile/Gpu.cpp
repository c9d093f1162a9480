// Runs a kernel on a workload, on the GPU. All of it goes through the default stream.

#include "tools/octile/Gpu.h"

namespace octile::cli {

namespace cuda = runtime::cuda;
using cuda::driver;

DeviceBuffer::DeviceBuffer(size_t size) : size(size) {
  if (size == 0)
    return;
  cuda::check(driver().allocate(&address, size), "allocate GPU memory");
  cuda::check(driver().fillAsync(address, kPoison, size, nullptr), "fill GPU memory");
}

DeviceBuffer::~DeviceBuffer() {
  if (address)
    driver().free(address);
}

void DeviceBuffer::upload(std::span<const std::byte> bytes) const {
  cuda::check(driver().upload(address, bytes.data(), bytes.size()), "copy to the GPU");
}

void runOnGpu(const Kernel &kernel, Workload &workload, LaunchOptions options) {
  runtime::DeviceScope scope(options.device);
  std::span<std::byte> bytes = workload.bytes();
  DeviceBuffer copy(bytes.size());
  copy.upload(bytes);
  std::vector<octile_tensor> tensors = workload.viewsAt(copy.at(0));
  DeviceBuffer workspace(kernel.workspace(tensors, options));
  options.workspace = workspace.at(0);
  options.workspace_bytes = workspace.size;

  kernel.launch(tensors, options);
  cuda::check(driver().synchronize(nullptr), "finish the kernel");
  cuda::check(driver().download(bytes.data(), copy.address, bytes.size()), "copy from the GPU");
}

} // namespace octile::cli
