// Finds NVIDIA's assembler, runs it, and reads its report.

#pragma once

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <optional>
#include <string>
#include <vector>

namespace octile::codegen {

/// The ptxas to use: `chosen`, or else $OCTILE_PTXAS, or else the first in the usual places that is
/// new enough. Empty if there is none, or if the user's choice is empty.
std::string findPtxas(const std::optional<std::string> &chosen);

/// What ptxas says of one function.
struct FunctionReport {
  std::string name;
  int64_t registers = 0;
  int64_t spillBytes = 0;
  /// The C75xx notes. ptxas calls them information, but each means a much slower kernel.
  std::vector<std::string> performanceNotes = {};
};

/// Reads the output of `ptxas --verbose`.
std::vector<FunctionReport> parseReport(llvm::StringRef log);

struct Assembly {
  std::string cubin;
  std::vector<FunctionReport> functions;
};

llvm::Expected<Assembly> assemble(llvm::StringRef ptxas, llvm::StringRef ptx);

} // namespace octile::codegen
