// One launch of one function, in the driver's terms.

#include "runtime/Grid.h"

#include "runtime/MapCache.h"

#include <bit>

namespace octile::runtime {

static_assert(std::endian::native == std::endian::little);

Config::Config(const Launch &launch, int64_t clusters) {
  config.grid = {static_cast<unsigned>(clusters * launch.cluster), 1, 1};
  config.block = {static_cast<unsigned>(launch.threads), 1, 1};
  config.sharedBytes = launch.sharedBytes;
  config.attributes = attributes.data();
  if (launch.cluster > 1)
    add({cuda::LaunchAttributeId::ClusterShape, {static_cast<uint32_t>(launch.cluster), 1, 1}});
}

void Parameters::add(const TensorMap &map, const std::string &tensor) {
  next() = encodeMap(map, tensor);
}

void Grid::queue(Parameters &parameters, cuda::Stream stream) const {
  Config shape(launch, clusters);
  shape.config.stream = stream;
  if (dependent)
    shape.add({cuda::LaunchAttributeId::ProgrammaticSerialization, {1}});
  if (cuda::Result result =
          cuda::driver().launch(&shape.config, function, parameters.data(), nullptr))
    fail(OCTILE_DRIVER_ERROR, "could not launch '", launch.function, "' with ",
         shape.config.grid[0], " CTAs of ", launch.threads, " threads: ", cuda::describe(result));
}

} // namespace octile::runtime
