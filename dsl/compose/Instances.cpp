// An instance is made in two steps. Binding applies the settings to one kernel, and writes a
// pipeline as calls. Resolving then goes from the outputs back: it binds each callee to give just
// the results that are needed, and leaves out whatever only a dropped tensor needed.

#include "dsl/compose/Instances.h"

#include "dsl/compose/Settings.h"
#include "dsl/kernel/Limits.h"
#include "dsl/syntax/Parser.h"

#include "llvm/ADT/ScopeExit.h"

using llvm::StringRef;
using llvm::Twine;
using octile::dsl::syntax::Expr;

namespace octile::dsl {
namespace {

Expr wordAt(StringRef word, Location location) { return {Expr::Kind::Name, location, word}; }

/// A value of the caller's, as the callee sees it.
Expr passDown(Expr value) {
  walk(value, [](Expr &part) { ++part.outer; });
  return value;
}

class Instantiator {
public:
  Instantiator(Modules &modules, const Functions &functions, Budget &budget)
      : modules(modules), functions(functions), budget(budget) {}

  /// A lone kernel stands for itself. Several become a kernel that calls them.
  syntax::Kernel bind(const syntax::Pipeline &pipeline, const syntax::Settings &settings,
                      std::optional<Location> call = std::nullopt) {
    if (pipeline.size() > 1)
      return applySettings(join(pipeline), settings, functions, Copier(budget));
    syntax::Reference reference = pipeline.front();
    llvm::append_range(reference.settings, settings);
    return bind(reference, call);
  }

  void resolve(syntax::Kernel &kernel) {
    bool prunes = kernel.isPruned;
    llvm::StringSet<> needed;
    llvm::StringSet<> constants;
    llvm::StringSet<> symbols = symbolsOf(kernel);
    auto need = [&](const Expr &expr) {
      walk(expr, [&](const Expr &part) {
        if (part.kind == Expr::Kind::Access)
          needed.insert(part.name);
      });
    };
    for (const syntax::Tensor &output : kernel.outputs)
      needed.insert(output.name);
    llvm::for_each(kernel.conditions, need);
    for (const syntax::Tensor &local : kernel.locals)
      if (local.constant)
        constants.insert(local.name);
    auto isWanted = [&](StringRef name) {
      return !constants.contains(name) && (!prunes || needed.contains(name));
    };

    std::vector<syntax::Statement> kept;
    for (syntax::Statement &statement : llvm::reverse(kernel.statements)) {
      if (auto *call = std::get_if<syntax::Call>(&statement)) {
        if (!resolve(*call, kernel, symbols, isWanted))
          continue;
        for (const Expr &argument : call->arguments)
          needed.insert(argument.name);
      } else if (const auto &[target, adds, value] = std::get<syntax::Definition>(statement);
                 isWanted(target.name)) {
        need(target);
        need(value);
      } else {
        continue;
      }
      kept.push_back(std::move(statement));
    }
    std::ranges::reverse(kept);
    kernel.statements = std::move(kept);
    for (auto *list : {&kernel.inputs, &kernel.locals})
      std::erase_if(*list, [&](auto &tensor) { return prunes && !needed.contains(tensor.name); });
  }

private:
  const syntax::Kernel &find(const syntax::Reference &reference) const {
    if (const syntax::Kernel *kernel = modules.findKernel(reference.name, reference.location))
      return *kernel;
    throw SpecError(reference.location, "the spec has no kernel " + quote(reference.name))
        .suggest(reference.name, modules.kernelNames(reference.location), "kernels");
  }

  /// Notes that `kernel` is being expanded, until the result goes out of scope.
  auto enter(const syntax::Kernel &kernel, Location location) {
    if (llvm::is_contained(active, &kernel))
      throw SpecError(location, "kernel " + quote(kernel.name) + " calls itself")
          .note("every call is expanded in place, so kernels cannot be recursive");
    if (active.size() > kMaxCallDepth)
      throw SpecError(location,
                      "calls are nested more than " + Twine(kMaxCallDepth) + " levels deep");
    active.push_back(&kernel);
    return llvm::scope_exit([this] { active.pop_back(); });
  }

  void countCall(Location location) {
    if (++budget.calls > kMaxCalls)
      throw SpecError(location,
                      "the spec expands to more than " + Twine(kMaxCalls) + " calls of kernels")
          .note("look for calls that double in number at each level");
  }

  syntax::Kernel bind(const syntax::Reference &reference, std::optional<Location> call) {
    const syntax::Kernel &kernel = find(reference);
    auto leave = enter(kernel, reference.location);
    Copier copier(budget, call ? std::optional(modules.addCall(kernel.location.file, *call))
                               : std::nullopt);
    syntax::Kernel bound;
    if (kernel.pipeline.empty()) {
      bound = applySettings(kernel, reference.settings, functions, copier);
    } else {
      syntax::Settings others = takeParameters(kernel, reference.settings, functions, copier);
      syntax::Pipeline pipeline;
      for (const syntax::Reference &link : kernel.pipeline)
        pipeline.push_back(copier(link));
      bound = bind(pipeline, others, pipeline.front().location);
      static_cast<syntax::Name &>(bound) = copier.place(kernel);
    }
    bound.schedules.clear();
    if (!call)
      bound.schedules = schedulesOf(kernel, reference.settings);
    return bound;
  }

  std::vector<syntax::Schedule> schedulesOf(const syntax::Kernel &kernel,
                                            const syntax::Settings &settings) {
    Copier copier(budget);
    takeParameters(kernel, settings, functions, copier);
    std::vector<syntax::Schedule> schedules = modules.schedulesOf(kernel.name, Location());
    if (schedules.empty())
      schedules = modules.schedulesOf(kernel.name, kernel.location);
    for (syntax::Schedule &schedule : schedules)
      schedule = copier(schedule);
    return schedules;
  }

  /// Whether `setting` gives a tensor another name, as `x = y` does.
  bool renames(const syntax::Setting &setting, const syntax::Reference &link) const {
    const Expr &value = setting.value;
    return setting.attribute.empty() && isWord(value) && !findFormat(value.name) &&
           value.name != "none" && !isParameter(setting.name, link);
  }

  bool isParameter(StringRef name, const syntax::Reference &reference) const {
    const syntax::Kernel *kernel = &find(reference);
    // A kernel that stands for one other passes its settings on.
    for (size_t depth = 0; kernel && depth <= kMaxCallDepth; ++depth) {
      if (std::ranges::count(kernel->parameters, name, &syntax::Setting::name) != 0)
        return true;
      const syntax::Pipeline &pipeline = kernel->pipeline;
      kernel = pipeline.size() == 1 ? modules.findKernel(pipeline[0].name, pipeline[0].location)
                                    : nullptr;
    }
    return false;
  }

  /// Writes the shapes of `link` in the pipeline's sizes, where a tensor that they share tells
  /// them.
  void adoptSizes(syntax::Kernel &link, const syntax::Kernel &joined) {
    Copier copier(budget);
    for (const syntax::Tensor &input : link.inputs)
      if (const syntax::Tensor *known = findTensor(joined, input.name))
        for (auto [axis, extent] : llvm::zip(input.shape, known->shape))
          if (axis.kind == Expr::Kind::Name && axis.outer == 0)
            copier.values.try_emplace(axis.name, extent);
    for (syntax::Tensor &tensor : llvm::concat<syntax::Tensor>(link.inputs, link.outputs))
      tensor = copier(tensor);
  }

  /// A kernel that calls each link, and has all their tensors.
  syntax::Kernel join(const syntax::Pipeline &pipeline) {
    syntax::Kernel joined{pipeline.front()};
    for (const syntax::Reference &link : pipeline) {
      countCall(link.location);
      syntax::Call call{{}, link, {}};
      std::erase_if(call.callee.settings, [&](auto &setting) { return renames(setting, link); });
      syntax::Kernel bound = bind(call.callee, link.location);
      llvm::StringMap<StringRef> names;
      for (const syntax::Setting &setting : link.settings) {
        if (!renames(setting, link))
          continue;
        if (!findTensor(bound, setting.name))
          throw SpecError(setting.location, "kernel " + quote(link.name) +
                                                " has no parameter or tensor " +
                                                quote(setting.name));
        names[setting.name] = setting.value.name;
      }
      for (syntax::Tensor &tensor : llvm::concat<syntax::Tensor>(bound.inputs, bound.outputs))
        tensor.name = names.contains(tensor.name) ? names[tensor.name] : tensor.name;

      adoptSizes(bound, joined);
      for (syntax::Tensor &input : bound.inputs) {
        call.arguments.push_back(wordAt(input.name, link.location));
        auto earlier = std::ranges::find(joined.outputs, input.name, &syntax::Tensor::name);
        if (earlier != joined.outputs.end()) {
          joined.locals.push_back(std::move(*earlier));
          joined.outputs.erase(earlier);
        } else if (!findTensor(joined, input.name)) {
          joined.inputs.push_back(std::move(input));
        }
      }
      for (syntax::Tensor &output : bound.outputs) {
        if (const syntax::Tensor *other = findTensor(joined, output.name))
          throw SpecError(link.location, quote(link.name) + " gives " + quote(output.name) +
                                             ", which the pipeline already has")
              .note("rename one of them, as in " +
                    quote(link.name.str() + "<" + output.name.str() + " = other>"))
              .note("the first is here", other->location);
        call.results.push_back({{output.name, link.location}});
        joined.outputs.push_back(std::move(output));
      }
      joined.isPruned |= bound.isPruned;
      joined.statements.emplace_back(std::move(call));
    }
    return joined;
  }

  static llvm::StringSet<> symbolsOf(const syntax::Kernel &kernel) {
    llvm::StringSet<> names;
    for (const syntax::Tensor &tensor :
         llvm::concat<const syntax::Tensor>(kernel.inputs, kernel.locals))
      names.insert(tensor.name);
    for (const syntax::Statement &statement : kernel.statements)
      for (syntax::Name target : syntax::targetsOf(statement))
        names.insert(target.name);
    return names;
  }

  /// Returns whether any result is wanted. `symbols` has the caller's tensors and temporaries.
  bool resolve(syntax::Call &call, const syntax::Kernel &caller, const llvm::StringSet<> &symbols,
               llvm::function_ref<bool(StringRef)> isWanted) {
    syntax::Reference callee = call.callee;
    if (!modules.findKernel(callee.name, callee.location) &&
        functions.has(callee.name, callee.location))
      throw lacksSubscripts(call.results.front());
    countCall(callee.location);
    for (syntax::Setting &setting : callee.settings)
      if (setting.attribute.empty())
        setting.value = passDown(std::move(setting.value));
    syntax::Kernel bound = bind(callee, callee.location);
    checkCount(callee, "takes", "argument", bound.inputs, call.arguments.size());
    checkCount(callee, "gives", "result", bound.outputs, call.results.size());

    syntax::Settings settings;
    llvm::StringMap<Expr> arguments;
    for (auto [input, argument] : llvm::zip_equal(bound.inputs, call.arguments)) {
      bool isBare = argument.operands.empty() &&
                    (argument.kind == Expr::Kind::Name || argument.kind == Expr::Kind::Access);
      if (isBare && (isWord(argument) || symbols.contains(argument.name)))
        arguments[input.name] = argument;
      else
        settings.push_back({{input.name, argument.location}, "", passDown(argument)});
    }
    std::vector<syntax::Result> results;
    for (auto [output, result] : llvm::zip_equal(bound.outputs, call.results)) {
      if (result.name == "_" || !isWanted(result.name)) {
        auto set = [&](Expr value) {
          settings.push_back({{output.name, result.location}, "", std::move(value)});
        };
        // The callee may still read it, and must then find the caller's rounding.
        const syntax::Tensor *declared = findTensor(caller, result.name);
        if (declared)
          set(wordAt(declared->type.name, result.location));
        set(declared && declared->constant ? passDown(*declared->constant)
                                           : wordAt("none", result.location));
        continue;
      }
      results.push_back(result);
      if (result.accumulates)
        settings.push_back({{output.name, result.location},
                            "accumulate",
                            {Expr::Kind::Integer, result.location, "", 1}});
    }
    if (results.empty())
      return false;

    if (!settings.empty())
      bound = applySettings(bound, settings, functions, Copier(budget));
    // The caller can lose an input only if each callee that has no need of it does.
    bound.isPruned |= caller.isPruned;
    auto leave = enter(find(callee), callee.location);
    resolve(bound);
    call.results = std::move(results);
    call.arguments.clear();
    for (const syntax::Tensor &input : bound.inputs)
      call.arguments.push_back(arguments[input.name]);
    call.instance = std::make_shared<syntax::Kernel>(std::move(bound));
    return true;
  }

  static void checkCount(const syntax::Reference &callee, StringRef verb, StringRef noun,
                         const std::vector<syntax::Tensor> &tensors, size_t count) {
    if (tensors.size() != count)
      throw SpecError(callee.location, quote(callee.name) + " " + verb + " " +
                                           countOf(tensors.size(), noun, noun.str() + "s") +
                                           ", but has " + Twine(count))
          .note("it " + verb + " " + (tensors.empty() ? "none" : listOf(namesOf(tensors))));
  }

  Modules &modules;
  const Functions &functions;
  Budget &budget;
  std::vector<const syntax::Kernel *> active;
};

} // namespace

syntax::Kernel instantiate(const syntax::Pipeline &pipeline, const syntax::Settings &settings,
                           Modules &modules, const Functions &functions, Budget &budget) {
  Instantiator instantiator(modules, functions, budget);
  syntax::Kernel kernel = instantiator.bind(pipeline, settings);
  instantiator.resolve(kernel);
  return kernel;
}

} // namespace octile::dsl
