// The disk cache. Any number of processes can share its folder without locks.

#pragma once

#include "runtime/Json.h"

#include "llvm/Support/Error.h"

namespace octile::codegen {

/// What was stored under `key`, unless that is missing or damaged.
std::optional<runtime::Json> readCache(const runtime::Json &key);

/// Stores an entry, and evicts those that were used longest ago if the cache is over its limit.
llvm::Error writeCache(const runtime::Json &key, const runtime::Json &entry);

} // namespace octile::codegen
