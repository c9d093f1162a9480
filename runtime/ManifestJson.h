// The manifest as JSON, which docs/runtime.md specifies.

#pragma once

#include "runtime/Manifest.h"

#include <string_view>

namespace octile::runtime {

/// The `format` field, which tells a manifest from other JSON.
constexpr std::string_view kManifestFormat = "octile-kernel";

std::string printManifest(const Manifest &manifest);

/// Throws an Error unless the text is a manifest that passes verifyManifest, of a version that this
/// release reads.
Manifest parseManifest(std::string_view text);

/// Throws an Error if an index is out of range, or a launch or a tensor map is beyond Hopper.
void verifyManifest(const Manifest &manifest);

} // namespace octile::runtime
