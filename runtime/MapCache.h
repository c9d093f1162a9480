// Encodes tensor maps, and remembers recent ones: a model passes the same buffers at every step.

#pragma once

#include "runtime/Driver.h"
#include "runtime/Plan.h"

namespace octile::runtime {

/// The driver's encoding of a map with no empty dimension, valid until the thread's next call.
/// `tensor` is the name to give if the driver refuses.
const cuda::EncodedMap &encodeMap(const TensorMap &map, const std::string &tensor);

} // namespace octile::runtime
