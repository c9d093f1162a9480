// Runs the stages of the front end, and hands their errors to MLIR's diagnostic engine.

#include "dsl/Frontend.h"

#include "dsl/alg/AlgBuilder.h"
#include "dsl/check/Body.h"
#include "dsl/check/Signature.h"
#include "dsl/check/Specialize.h"
#include "dsl/compose/Instances.h"
#include "dsl/expand/Reads.h"
#include "dsl/kernel/Error.h"
#include "dsl/syntax/Parser.h"

#include "mlir/IR/Builders.h"
#include "llvm/ADT/StringExtras.h"

using llvm::StringRef;
using llvm::Twine;

namespace octile::dsl {

static void report(const SpecError &error, const Files &files, mlir::MLIRContext &context,
                   mlir::DiagnosticSeverity severity = mlir::DiagnosticSeverity::Error) {
  mlir::InFlightDiagnostic diagnostic =
      context.getDiagEngine().emit(locate(files, error.location, context), severity);
  diagnostic << Twine(error.message);
  for (const SpecError::Note &note : error.notes)
    diagnostic.attachNote(locate(files, note.location.value_or(error.location), context))
        << Twine(note.message);
}

/// Takes an instance through the stages that need no sizes.
static Kernel check(const syntax::Kernel &instance, const Spec &spec, Budget &budget) {
  Kernel kernel;
  kernel.name = instance.name;
  kernel.files = spec.modules->files;
  kernel.location = instance.location;
  Graph graph(kernel, budget);
  Algebra algebra(graph);
  Frame frame{instance.name, *spec.functions};
  checkSignature(instance, frame, algebra);
  expandReads(checkBody(instance, frame, algebra), algebra);
  checkSchedules(instance.schedules, frame, graph);
  return kernel;
}

std::optional<Spec> readSpec(llvm::SourceMgr &sources, const Selection &selection,
                             mlir::MLIRContext &context) {
  Spec spec{std::make_unique<Modules>(sources, selection.files)};
  try {
    spec.modules->load(selection.schedule);
    spec.functions = std::make_unique<Functions>(*spec.modules);
    Budget budget;
    for (const syntax::Kernel &kernel : spec.modules->spec().kernels)
      spec.kernels.push_back(
          check(instantiate({{kernel}}, {}, *spec.modules, *spec.functions, budget), spec, budget));
    return spec;
  } catch (const SpecError &error) {
    report(error, *spec.modules->files, context);
    return std::nullopt;
  }
}

static syntax::Pipeline pipelineOf(const Selection &selection, Modules &modules) {
  const std::vector<syntax::Kernel> &own = modules.spec().kernels;
  if (auto named = std::ranges::find(own, StringRef(selection.kernel), &syntax::Name::name);
      named != own.end())
    return {{*named}};
  if (!selection.kernel.empty()) {
    auto [text, file] = modules.addText("<kernel>", selection.kernel);
    return parsePipeline(text, file);
  }
  if (own.empty())
    throw SpecError({}, "the spec has no kernel")
        .note("the smallest is 'kernel copy(x: f32[N]) -> (y: f32[N]) { y[n] = x[n] }'");
  if (own.size() > 1)
    throw SpecError(own.front().location, "the spec has several kernels, so name the one to use")
        .suggest("", namesOf(own), "kernels");
  return {{own.front()}};
}

/// Those of `schedules` that are for the kernel `name`. The rest must name other kernels of the
/// spec.
static std::vector<syntax::Schedule> selectSchedules(llvm::ArrayRef<syntax::Schedule> schedules,
                                                     StringRef name, const Spec &spec) {
  std::vector<std::string> names = namesOf(spec.kernels);
  if (!llvm::is_contained(names, name))
    names.push_back(name.str());
  std::vector<syntax::Schedule> selected;
  for (const syntax::Schedule &schedule : schedules) {
    if (schedule.name.empty() || schedule.name == name)
      selected.push_back(schedule);
    else if (!llvm::is_contained(names, schedule.name))
      throw SpecError(schedule.location,
                      "there is no kernel " + quote(schedule.name) + " to schedule")
          .suggest(schedule.name, names, "kernels");
  }
  return selected;
}

const Kernel *selectKernel(Spec &spec, const Selection &selection, mlir::MLIRContext &context) {
  Modules &modules = *spec.modules;
  try {
    syntax::Pipeline pipeline = pipelineOf(selection, modules);
    std::string name = llvm::join(namesOf(pipeline), "_");
    auto own = std::ranges::find(spec.kernels, name, &Kernel::name);
    if (own != spec.kernels.end() && pipeline.size() == 1 && pipeline.front().settings.empty() &&
        selection.parameters.empty() && !modules.replacement())
      return &*own;

    syntax::Settings settings;
    for (const auto &[parameter, value] : selection.parameters) {
      auto [text, file] = modules.addText("<setting " + parameter + ">", parameter + " = " + value);
      settings.push_back(parseSetting(text, file));
    }
    Budget budget;
    syntax::Kernel instance = instantiate(pipeline, settings, modules, *spec.functions, budget);
    instance.name = name;
    if (modules.replacement())
      instance.schedules = selectSchedules(*modules.replacement(), name, spec);
    spec.instance = std::make_unique<Kernel>(check(instance, spec, budget));
    return spec.instance.get();
  } catch (const SpecError &error) {
    report(error, *modules.files, context);
    return nullptr;
  }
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
  for (const Tensor &tensor : kernel.tensors)
    if (tensor.access == Access::Input && isInteger(tensor.format) && !tensor.isByValue)
      names.push_back(tensor.name);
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
    report(warning, *kernel.files, context, mlir::DiagnosticSeverity::Warning);
  try {
    checkNamedValues(fixed, namesOf(kernel.sizes), "size", "sizes", kernel);
    std::vector<std::optional<int64_t>> values(kernel.sizes.size());
    for (auto [size, value] : llvm::zip(kernel.sizes, values))
      if (auto found = fixed.find(size.name); found != fixed.end())
        value = found->second;
    Kernel specialized = specialize(kernel, values);

    mlir::OwningOpRef module =
        mlir::ModuleOp::create(locate(*kernel.files, kernel.location, context));
    appendAlgKernels(*module, specialized, values, buildHints(hints, specialized, context));
    return module;
  } catch (const SpecError &error) {
    report(error, *kernel.files, context);
    return nullptr;
  }
}

} // namespace octile::dsl
