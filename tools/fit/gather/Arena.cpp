#include "tools/fit/gather/Arena.h"

#include "dsl/kernel/Formats.h"
#include "runtime/Error.h"
#include "runtime/Layout.h"
#include "runtime/ManifestJson.h"

#include <algorithm>

namespace octile::fit {

namespace cuda = runtime::cuda;
using cuda::driver;

namespace {

constexpr size_t kGibibyte = size_t{1} << 30;
/// What PyTorch's allocator gives.
constexpr int64_t kAlignment = 512;
/// The elements that are drawn. A prime, so that the rows of a tensor do not repeat.
constexpr size_t kPatternLength = 1'048'573;
/// Spreads the data over the FP8 range, as a quantiser would. The power drawn depends on it.
constexpr float kDeviation = 140;

std::vector<uint8_t> drawOperands(Random &random) {
  std::normal_distribution<float> gaussian(0, kDeviation);
  std::vector<uint8_t> values(kPatternLength);
  std::ranges::generate(values, [&] { return dsl::encode(dsl::Format::E4M3, gaussian(random)); });
  return values;
}

std::vector<float> drawScales(Random &random) {
  std::uniform_real_distribution<float> uniform(0.5F / kDeviation, 1.5F / kDeviation);
  std::vector<float> values(kPatternLength);
  std::ranges::generate(values, [&] { return uniform(random); });
  return values;
}

/// The tensors that tell each expert's tokens, by the library's names.
std::map<std::string, std::vector<int32_t>> route(const Shape &shape, Random &random) {
  std::vector<int64_t> counts = shape.tokenCounts();
  std::ranges::shuffle(counts, random);
  std::vector<int32_t> rows, begin, end, expert;
  for (int64_t count : counts) {
    if (shape.family->grouping == Grouping::Padded) {
      expert.insert(expert.end(), count, rows.size());
      expert.resize(runtime::roundUp(std::ssize(expert), kPaddedRows), -1);
    }
    rows.push_back(count);
    begin.push_back(end.empty() ? 0 : end.back());
    end.push_back(begin.back() + count);
  }
  return {{"rows", rows}, {"begin", begin}, {"end", end}, {"expert", expert}};
}

} // namespace

void Arena::Pool::fillWith(std::span<const std::byte> pattern) const {
  buffer.upload(pattern);
  for (size_t filled = pattern.size(); filled < buffer.size; filled *= 2)
    cuda::check(driver().copyAsync(buffer.address + filled, buffer.address,
                                   std::min(filled, buffer.size - filled), nullptr),
                "copy within the GPU");
}

void *Arena::Pool::take(size_t bytes) {
  void *piece = buffer.at(used);
  used += runtime::roundUp(bytes, kAlignment);
  if (used > buffer.size)
    runtime::fail(OCTILE_INTERNAL_ERROR, "the tensors outgrow a pool of ", buffer.size >> 20,
                  " MiB");
  return piece;
}

Arena::Arena(Random &random)
    : workspace(kGibibyte), operands(4 * kGibibyte), scales(kGibibyte / 4), indices(kGibibyte / 64),
      results(4 * kGibibyte) {
  operands.fillWith(std::as_bytes(std::span<const uint8_t>(drawOperands(random))));
  scales.fillWith(std::as_bytes(std::span<const float>(drawScales(random))));
  cuda::check(driver().fillAsync(results.buffer.address, 0, results.buffer.size, nullptr),
              "fill GPU memory");
}

void *Arena::upload(std::span<const int32_t> values) {
  void *piece = indices.take(values.size_bytes());
  cuda::check(driver().upload(cuda::addressOf(piece), values.data(), values.size_bytes()),
              "copy to the GPU");
  return piece;
}

Arguments Arena::lend(const Shape &shape, const Kernel &kernel, size_t copies, Random &random) {
  operands.used = scales.used = indices.used = results.used = 0;
  runtime::Manifest manifest = runtime::parseManifest(kernel.manifest());
  Arguments arguments;
  for (const runtime::Size &size : manifest.sizes)
    arguments.sizes.push_back(size.fixed.value_or(shape.tokenExtent()));
  LaunchOptions options;
  options.sizes = arguments.sizes.data();
  std::vector<octile_tensor> layouts(manifest.tensors.size(), kUndescribed);
  kernel.describe(layouts, options);

  auto routing = route(shape, random);
  arguments.copies.assign(copies, layouts);
  for (size_t i = 0; i < layouts.size(); ++i) {
    const runtime::Tensor &tensor = manifest.tensors[i];
    void *shared =
        tensor.format == runtime::Format::I32 ? upload(routing.at(tensor.name)) : nullptr;
    Pool &inputs = tensor.format == runtime::Format::E4M3 ? operands : scales;
    Pool &pool = tensor.access == runtime::Access::Input ? inputs : results;
    for (std::vector<octile_tensor> &copy : arguments.copies)
      copy[i].data = shared ? shared : pool.take(octile_tensor_bytes(&layouts[i]));
  }
  // The copies above went through the default stream, for which the stopwatch's does not wait.
  cuda::check(driver().synchronize(nullptr), "copy to the GPU");
  return arguments;
}

} // namespace octile::fit
