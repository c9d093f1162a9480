// Finds NVIDIA's assembler, runs it, and reads its report.

#pragma once

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <optional>
#include <string>
#include <vector>

namespace octile::codegen {

/// Where to look for ptxas, beside the environment's usual places.
struct PtxasSearch {
  /// The user's choice, which comes before $OCTILE_PTXAS. Empty for no assembler.
  std::optional<std::string> chosen;
  /// The folders of Python's packages, between colons.
  std::string pythonPath;
};

/// The user's choice, or else the first in the usual places that is new enough. Empty if none.
std::string findPtxas(const PtxasSearch &search);

/// Changes when findPtxas would give another release, and survives a copy to another host. It runs
/// no program.
std::vector<uint64_t> fingerprintPtxas(const PtxasSearch &search);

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
  /// What was assembled.
  std::string ptx;
};

llvm::Expected<Assembly> assemble(llvm::StringRef ptxas, llvm::StringRef ptx,
                                  llvm::StringRef target);

} // namespace octile::codegen
