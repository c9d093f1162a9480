// Keeps a fault in the compiler from ending the program that called it.

#pragma once

#include "llvm/ADT/STLFunctionalExtras.h"

#include <optional>
#include <string>

namespace octile::codegen {

/// Runs `work`, and says what went wrong if it throws, hits a fatal error in LLVM or crashes.
/// Whatever it was changing at the time must then be neither used nor destroyed.
///
/// The signal handlers that this takes are in place only while some thread is in here.
std::optional<std::string> runRecovering(llvm::function_ref<void()> work);

} // namespace octile::codegen
