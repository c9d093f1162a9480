#include "tests/unit/kernels/Trial.h"

#include "runtime/Device.h"
#include "runtime/Error.h"

#include <gtest/gtest.h>

#include <atomic>
#include <future>
#include <shared_mutex>
#include <thread>

namespace octile::test {
namespace {

namespace cuda = runtime::cuda;
using runtime::concat;

constexpr std::chrono::seconds kHangLimit{5};
/// Later failures seldom say anything new.
constexpr int kFailuresShown = 5;

/// Device memory that only grows, since freeing it is slow.
class Arena {
public:
  void *reserve(size_t bytes) {
    if (bytes > size) {
      cuda::driver().free(address);
      size = 2 * bytes;
      cuda::check(cuda::driver().allocate(&address, size), "allocate");
    }
    return cuda::pointerTo(address);
  }

private:
  cuda::Address address = 0;
  size_t size = 0;
};

/// Waits for the GPU, and ends the process if it hangs or faults.
void finish(const std::string &title) {
  auto done = std::async(std::launch::async, [] {
    runtime::DeviceScope scope(0);
    return cuda::driver().synchronize(nullptr);
  });
  bool hangs = done.wait_for(kHangLimit) == std::future_status::timeout;
  cuda::Result result = hangs ? cuda::kSuccess : done.get();
  if (!hangs && result == cuda::kSuccess)
    return;
  std::printf("%sFAILED on the GPU: %s\n", title.c_str(),
              hangs ? "it hangs" : cuda::describe(result).c_str());
  std::fflush(stdout);
  std::_Exit(EXIT_FAILURE);
}

/// Puts `title` before the message of whatever `body` throws.
template <typename Body>
void titled(const std::string &title, const Body &body) {
  try {
    body();
  } catch (const std::exception &error) {
    throw std::runtime_error(title + error.what());
  }
}

} // namespace

std::string whyNoGpu(std::string_view target) {
  octile_device_info info{};
  info.struct_size = sizeof(info);
  if (octile_device_query(0, &info) != OCTILE_OK)
    return octile_last_error();
  return target == "sm_89" || target == info.target ? "" : concat("the GPU does not run ", target);
}

Trial::Trial(Build &build, const Sizes &sizes, uint64_t seed) : Trial(build, sizes, Dice(seed)) {}

Trial::Trial(Build &build, const Sizes &sizes, Dice dice)
    : inputs(build.manifest(), sizes, dice), build(build), interleaving(dice.seed()),
      sms(dice.pick({1, 2, 3, 5, 8, 0})) {
  // A cap must leave room for one cluster.
  for (const runtime::Variant &variant : build.manifest().variants)
    for (const runtime::Launch &launch : variant.launches)
      sms = sms == 0 ? 0 : std::max(sms, launch.cluster);
  title = concat(build.recipe().str(), "# run with ", print(sizes), " on ",
                 sms == 0 ? "all" : concat(sms), " SMs\n");
  std::vector<octile_tensor> views = inputs.views();
  build.require(octile_compilation_fill(build.get(), views.data(), views.size(), dice.seed()));
}

void Trial::launch(Tensors &tensors, int count, const std::function<void()> &afterEach) {
  const Kernel &kernel = build.kernel();
  // One kernel at a time, so that a hang is blamed on the right one. Nor does any load meanwhile,
  // as a driver that is assembling PTX may hold up a launch for longer than a hang is given.
  static std::shared_mutex mutex;
  {
    std::shared_lock loading(mutex);
    kernel.prepare(0);
  }
  static Arena arguments;
  static Arena workspace;
  std::scoped_lock lock(mutex);
  runtime::DeviceScope scope(0);

  std::span<std::byte> bytes = tensors.bytes();
  void *base = arguments.reserve(bytes.size());
  std::vector<octile_tensor> views = tensors.viewsAt(base);
  LaunchOptions options;
  options.max_sms = sms;
  options.sizes = tensors.sizes().data();
  options.workspace_bytes = kernel.workspace(views, options);
  options.workspace = workspace.reserve(options.workspace_bytes);

  const cuda::Driver &driver = cuda::driver();
  for (; count > 0; --count) {
    cuda::check(driver.upload(cuda::addressOf(base), inputs.bytes().data(), bytes.size()),
                "upload");
    if (options.workspace_bytes != 0)
      cuda::check(driver.fillAsync(cuda::addressOf(options.workspace), 0xFF,
                                   options.workspace_bytes, nullptr),
                  "poison the workspace");
    kernel.launch(views, options);
    finish(title);
    cuda::check(driver.download(bytes.data(), cuda::addressOf(base), bytes.size()), "download");
    afterEach();
  }
}

Tensors Trial::run(Device device) {
  Tensors tensors = inputs;
  std::vector<octile_tensor> views = tensors.views();
  titled(title, [&] {
    if (device == Device::Gpu)
      launch(tensors, 1, [] {});
    else
      build.require(
          octile_compilation_simulate(build.get(), views.data(), views.size(), interleaving, sms));
    tensors.requireSame(inputs, /*outputs=*/false);
  });
  return tensors;
}

void Trial::check(Device device) {
  Tensors result = run(device);
  auto compare =
      device == Device::Gpu ? octile_compilation_check : octile_compilation_check_simulated;
  titled(title, [&] {
    std::vector<octile_tensor> before = inputs.views();
    build.require(compare(build.get(), before.data(), result.views().data(), before.size()));
  });
}

void Trial::requireSameBits(Tensors result, Tensors expected) const {
  titled(title, [&] { result.requireSame(expected, /*outputs=*/true); });
}

void Trial::requireRepeats(int count) {
  Tensors first = run(Device::Gpu);
  Tensors again = inputs;
  titled(title, [&] { launch(again, count, [&] { again.requireSame(first, /*outputs=*/true); }); });
}

void forEachInParallel(int64_t count, const std::function<void(int64_t)> &body, int64_t first) {
  std::atomic<int64_t> next = first;
  std::atomic<int> failures = 0;
  auto work = [&] {
    for (int64_t number = 0; (number = next++) < first + count;) {
      try {
        body(number);
      } catch (const std::exception &error) {
        std::string_view text = error.what();
        size_t start = text.rfind('\n', text.find("error: ")) + 1;
        if (failures++ >= kFailuresShown)
          text = text.substr(start, text.find('\n', start) - start);
        ADD_FAILURE() << "number " << number << ":\n" << text;
      }
    }
  };
  std::vector<std::jthread> threads;
  for (unsigned core = 0; core < std::clamp(std::thread::hardware_concurrency(), 1U, 16U); ++core)
    threads.emplace_back(work);
}

} // namespace octile::test
