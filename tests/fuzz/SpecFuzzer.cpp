// Any text is either refused with a diagnostic, or gives kernels whose alg dialect verifies.

#include "dsl/Frontend.h"

#include "mlir/IR/Verifier.h"

using namespace octile::dsl;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  // Loading the dialects takes far longer than reading a spec.
  static mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  llvm::SourceMgr sources;
  // A form feed starts each of the files that the spec can import: a.oct, b.oct and so on.
  llvm::SmallVector<llvm::StringRef> texts;
  llvm::StringRef(reinterpret_cast<const char *>(data), size).split(texts, '\f', /*MaxSplit=*/3);
  sources.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBuffer(texts.front(), "spec.oct", false),
                             {});
  Selection selection{.kernel = "", .files = FileTexts()};
  for (auto [letter, text] : llvm::zip(llvm::StringRef("abc"), llvm::drop_begin(texts)))
    (*selection.files)[letter + std::string(".oct")] = text;
  std::string message;
  mlir::ScopedDiagnosticHandler handler(&context, [&](mlir::Diagnostic &diagnostic) {
    message = renderDiagnostic(diagnostic, sources);
  });
  auto requireMessage = [&] {
    std::string place = std::exchange(message, {});
    if (!llvm::StringRef(place).split(' ').first.contains(".oct:") &&
        !place.starts_with("<built-in>:"))
      throw std::logic_error("a refusal has no place");
  };

  std::optional<Spec> spec = readSpec(sources, selection, context);
  if (!spec) {
    requireMessage();
    return 0;
  }
  for (const Kernel &kernel : spec->kernels) {
    // The last of these leaves the sizes open.
    for (int64_t everySize : {0, 129, INT32_MAX, -1}) {
      NamedValues fixed;
      for (const Size &declared : kernel.sizes)
        if (everySize >= 0)
          fixed[declared.name] = everySize;
      mlir::OwningOpRef<mlir::ModuleOp> module = buildAlg(kernel, fixed, {}, context);
      if (!module)
        requireMessage();
      else if (mlir::failed(mlir::verify(*module)))
        throw std::logic_error(message);
    }
  }
  return 0;
}
