// The runtime's C API for C++20, with ownership and exceptions. Header only.

#pragma once

#include "octile/error.hpp"

#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace octile {

/// Throws the runtime's latest error, unless the call succeeded.
inline void check(octile_status status) {
  if (status != OCTILE_OK)
    throw Error(status, octile_last_error());
}

struct LaunchOptions : octile_launch_options {
  LaunchOptions() : octile_launch_options OCTILE_LAUNCH_OPTIONS_INIT {}
};

/// A tensor for Kernel::describe to fill in.
inline constexpr octile_tensor kUndescribed = {nullptr, 0, -1, {}, {}};

inline octile_device_info queryDevice(int device = -1) {
  octile_device_info info{};
  info.struct_size = sizeof(info);
  check(octile_device_query(device, &info));
  return info;
}

/// Each method is the octile_kernel function of its name.
class Kernel {
public:
  static Kernel load(const std::string &path) {
    octile_kernel *kernel = nullptr;
    check(octile_kernel_load(path.c_str(), &kernel));
    return Kernel(kernel);
  }

  static Kernel create(const std::string &manifest, const std::string &ptx,
                       std::string_view cubin = {}) {
    octile_kernel *kernel = nullptr;
    check(octile_kernel_create(manifest.c_str(), ptx.c_str(), cubin.data(), cubin.size(), &kernel));
    return Kernel(kernel);
  }

  /// Takes over a kernel of the C API.
  explicit Kernel(octile_kernel *kernel) : handle(kernel, octile_kernel_destroy) {}

  void save(const std::string &path) const { check(octile_kernel_save(get(), path.c_str())); }

  const char *manifest() const { return octile_kernel_manifest(get()); }

  size_t choose(std::span<const octile_tensor> tensors, const LaunchOptions &options = {}) const {
    size_t variant = 0;
    check(octile_kernel_choose(get(), tensors.data(), tensors.size(), &options, &variant, nullptr));
    return variant;
  }

  void describe(std::span<octile_tensor> tensors, const LaunchOptions &options = {}) const {
    check(octile_kernel_describe(get(), tensors.data(), tensors.size(), &options));
  }

  size_t workspace(std::span<const octile_tensor> tensors,
                   const LaunchOptions &options = {}) const {
    size_t bytes = 0;
    check(octile_kernel_workspace(get(), tensors.data(), tensors.size(), &options, &bytes));
    return bytes;
  }

  void prepare(int device = -1) const { check(octile_kernel_prepare(get(), device)); }

  void launch(std::span<const octile_tensor> tensors, const LaunchOptions &options = {}) const {
    check(octile_kernel_launch(get(), tensors.data(), tensors.size(), &options));
  }

  octile_kernel *get() const { return handle.get(); }

private:
  std::unique_ptr<octile_kernel, void (*)(octile_kernel *)> handle;
};

} // namespace octile
