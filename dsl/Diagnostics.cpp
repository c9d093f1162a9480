// Prints a diagnostic under its source line. LLVM's own printer drops the caret from any line that
// is not ASCII, which would be every line with a Chinese comment.

#include "dsl/Frontend.h"
#include "dsl/kernel/Limits.h"
#include "dsl/syntax/Lexer.h"

#include "llvm/Support/Unicode.h"

using llvm::StringRef;

namespace octile::dsl {

/// Prints the part of `line` around `column`, with a caret below that.
static void printExcerpt(StringRef line, unsigned column, llvm::raw_ostream &out) {
  constexpr unsigned kReach = 100;
  constexpr unsigned kTabStop = 8;
  unsigned first = column > kReach ? column - kReach : 1;
  std::string shown = first > 1 ? "..." : "";
  size_t width = shown.size();
  size_t caret = width;
  for (unsigned position = 1; !line.empty() && position < column + kReach; ++position) {
    StringRef rest = line;
    char32_t character = takeCharacter(line);
    if (position < first)
      continue;
    std::string text = rest.drop_back(line.size()).str();
    if (character == '\t')
      text = std::string(kTabStop - (width % kTabStop), ' ');
    else if (llvm::sys::unicode::columnWidthUTF8(text) < 0)
      text = "?";
    shown += text;
    width += llvm::sys::unicode::columnWidthUTF8(text);
    if (position < column)
      caret = width;
  }
  out << shown << (line.empty() ? "\n" : "...\n");
  out.indent(caret) << "^\n";
}

static std::optional<StringRef> findLine(mlir::FileLineColLoc place,
                                         const llvm::SourceMgr &sources) {
  for (unsigned id = 1; id <= sources.getNumBuffers(); ++id) {
    const llvm::MemoryBuffer &buffer = *sources.getMemoryBuffer(id);
    if (place.getFilename() != buffer.getBufferIdentifier())
      continue;
    std::vector<StringRef> lines = splitLines(buffer.getBuffer().take_front(kMaxSourceBytes));
    if (place.getLine() - 1 < lines.size())
      return lines[place.getLine() - 1];
  }
  return std::nullopt;
}

static StringRef labelOf(mlir::DiagnosticSeverity severity) {
  switch (severity) {
  case mlir::DiagnosticSeverity::Error:
    return "error";
  case mlir::DiagnosticSeverity::Warning:
    return "warning";
  default:
    return "note";
  }
}

std::string renderDiagnostic(const mlir::Diagnostic &diagnostic, const llvm::SourceMgr &sources) {
  std::string text;
  llvm::raw_string_ostream out(text);

  auto print = [&](const mlir::Diagnostic &entry, bool showsPlace) {
    auto place = showsPlace ? entry.getLocation()->findInstanceOf<mlir::FileLineColLoc>() : nullptr;
    if (place)
      out << place.getFilename().getValue() << ':' << place.getLine() << ':' << place.getColumn()
          << ": ";
    out << labelOf(entry.getSeverity()) << ": " << entry.str() << '\n';
    if (std::optional<StringRef> line = place ? findLine(place, sources) : std::nullopt)
      printExcerpt(*line, place.getColumn(), out);
  };
  print(diagnostic, true);
  // A long chain of calls is shown without its innermost ones, since the outermost are the user's
  // own.
  constexpr size_t kMostCalls = 4;
  llvm::SmallVector<mlir::Location> calls;
  for (auto call = diagnostic.getLocation()->findInstanceOf<mlir::CallSiteLoc>(); call;
       call = llvm::dyn_cast<mlir::CallSiteLoc>(call.getCaller()))
    calls.push_back(call.getCaller());
  for (mlir::Location call : llvm::ArrayRef(calls).take_back(kMostCalls)) {
    mlir::Diagnostic note(call, mlir::DiagnosticSeverity::Note);
    print(note << "called from here", true);
  }
  for (const mlir::Diagnostic &note : diagnostic.getNotes())
    print(note, note.getLocation() != diagnostic.getLocation());
  return text;
}

} // namespace octile::dsl
