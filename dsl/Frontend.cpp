// Runs the stages of the front end, and hands their errors to MLIR's diagnostic engine.

#include "dsl/Frontend.h"

#include "dsl/Checker.h"
#include "dsl/alg/AlgBuilder.h"
#include "dsl/check/Specialize.h"
#include "dsl/kernel/Error.h"
#include "dsl/syntax/Parser.h"

#include "mlir/IR/Builders.h"

using llvm::StringRef;
using llvm::Twine;

namespace octile::dsl {

static void report(const SpecError &error, llvm::ArrayRef<std::string> files,
                   mlir::MLIRContext &context,
                   mlir::DiagnosticSeverity severity = mlir::DiagnosticSeverity::Error) {
  mlir::InFlightDiagnostic diagnostic =
      context.getDiagEngine().emit(locate(files, error.location, context), severity);
  diagnostic << Twine(error.message);
  for (const SpecError::Note &note : error.notes)
    diagnostic.attachNote(locate(files, note.location.value_or(error.location), context))
        << Twine(note.message);
}

static void replaceSchedules(syntax::File &spec, syntax::File replacement) {
  if (!replacement.kernels.empty())
    throw SpecError(replacement.kernels.front().location, "expected only schedules, not a kernel");
  llvm::append_range(spec.functions, replacement.functions);
  spec.schedules = std::move(replacement.schedules);
}

std::optional<Spec> readSpec(const llvm::SourceMgr &sources, mlir::MLIRContext &context) {
  std::vector<std::string> files;
  auto parseBuffer = [&](unsigned file) {
    const llvm::MemoryBuffer &buffer = *sources.getMemoryBuffer(file + 1);
    files.push_back(buffer.getBufferIdentifier().str());
    return parse(buffer.getBuffer(), file);
  };
  try {
    syntax::File spec = parseBuffer(0);
    if (sources.getNumBuffers() > 1)
      replaceSchedules(spec, parseBuffer(1));
    return Spec{checkFile(spec, files)};
  } catch (const SpecError &error) {
    report(error, files, context);
    return std::nullopt;
  }
}

const Kernel *findKernel(const Spec &spec, StringRef name, mlir::MLIRContext &context) {
  for (const Kernel &kernel : spec.kernels)
    if (name.empty() ? spec.kernels.size() == 1 : kernel.name == name)
      return &kernel;
  const Kernel &first = spec.kernels.front();
  std::string message = name.empty() ? "the spec has several kernels, so name the one to use"
                                     : "the spec has no kernel " + quote(name);
  report(SpecError(first.location, message).suggest(name, namesOf(spec.kernels), "kernels"),
         first.files, context);
  return nullptr;
}

/// Checks that each value is a possible extent, and that its name is one of `names`.
static void checkNamedValues(const NamedValues &values, llvm::ArrayRef<std::string> names,
                             StringRef singular, StringRef plural, const Kernel &kernel) {
  for (const auto &[name, value] : values) {
    if (!llvm::is_contained(names, name))
      throw SpecError(kernel.location,
                      "kernel " + quote(kernel.name) + " has no " + singular + " " + quote(name))
          .suggest(name, names, plural);
    if (value < 0 || value > INT32_MAX)
      throw SpecError(kernel.location, quote(name) + " cannot be " + Twine(value))
          .note("it must be from 0 to " + Twine(INT32_MAX));
  }
}

static mlir::DictionaryAttr buildHints(const NamedValues &hints, const Kernel &kernel,
                                       mlir::MLIRContext &context) {
  std::vector<std::string> names = namesOf(kernel.sizes);
  for (const auto &node : kernel.nodes)
    if (node->op == Op::Index)
      names.push_back(node->name);
  std::map<std::string, std::string> aliases = kernel.indexNames;
  std::erase_if(aliases, [&](const auto &alias) { return llvm::is_contained(names, alias.first); });
  llvm::append_range(names, llvm::make_first_range(aliases));
  checkNamedValues(hints, names, "size or index", "names that take a hint", kernel);

  mlir::Builder builder(&context);
  mlir::NamedAttrList entries;
  for (const auto &[name, value] : hints)
    entries.set(aliases.contains(name) ? aliases[name] : name, builder.getI64IntegerAttr(value));
  return hints.empty() ? nullptr : entries.getDictionary(&context);
}

mlir::OwningOpRef<mlir::ModuleOp> buildAlg(const Kernel &kernel, const NamedValues &fixed,
                                           const NamedValues &hints, mlir::MLIRContext &context) {
  for (const SpecError &warning : kernel.warnings)
    report(warning, kernel.files, context, mlir::DiagnosticSeverity::Warning);
  try {
    checkNamedValues(fixed, namesOf(kernel.sizes), "size", "sizes", kernel);
    std::vector<std::optional<int64_t>> values(kernel.sizes.size());
    for (auto [size, value] : llvm::zip(kernel.sizes, values))
      if (auto found = fixed.find(size.name); found != fixed.end())
        value = found->second;
    Kernel specialized = specialize(kernel, values);

    mlir::OwningOpRef module =
        mlir::ModuleOp::create(locate(kernel.files, kernel.location, context));
    appendAlgKernels(*module, specialized, values, buildHints(hints, specialized, context));
    return module;
  } catch (const SpecError &error) {
    report(error, kernel.files, context);
    return nullptr;
  }
}

} // namespace octile::dsl
