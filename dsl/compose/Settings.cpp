// A setting names a parameter, a size or a tensor. The first two are substituted, and the last
// changes a declaration.

#include "dsl/compose/Settings.h"

#include "dsl/kernel/Limits.h"

using llvm::StringRef;
using octile::dsl::syntax::Expr;

namespace octile::dsl {
namespace {

auto tensorsOf(const syntax::Kernel &kernel) {
  return llvm::concat<const syntax::Tensor>(kernel.inputs, kernel.outputs, kernel.locals);
}

/// Refuses all but numbers and sizes, since any other name could be taken for an index.
void checkNumber(const Expr &value) {
  walk(value, [](const Expr &part) {
    if (part.kind == Expr::Kind::Access)
      throw SpecError(part.location, "only sizes and numbers can stand here, not a tensor")
          .note("pass a tensor to a kernel as an argument, by its bare name");
    if (isWord(part))
      throw SpecError(part.location, quote(part.name) + " is not a size or a number");
  });
}

void checkValue(const Expr &value, const Functions &functions) {
  if (!isWord(value))
    return checkNumber(value);
  if (findFormat(value.name) || value.name == "whole" ||
      functions.has(value.name, value.location) ||
      functions.modules.findKernel(value.name, value.location))
    return;
  std::vector<std::string> names = {kFormatNames.begin(), kFormatNames.end()};
  llvm::append_range(names, functions.names(value.location));
  throw SpecError(value.location, "unknown name " + quote(value.name))
      .note("a parameter is a type, a number, a fn, a kernel or 'whole'")
      .suggest(value.name, names, "types and fns");
}

void checkType(syntax::Name type) {
  if (!findFormat(type.name))
    throw SpecError(type.location, "unknown element type " + quote(type.name))
        .suggest(type.name, std::vector<std::string>(kFormatNames.begin(), kFormatNames.end()),
                 "types");
}

bool hasSize(const syntax::Kernel &kernel, StringRef name) {
  bool isFound = false;
  for (const syntax::Tensor &tensor : tensorsOf(kernel))
    for (const Expr &axis : tensor.shape)
      walk(axis, [&](const Expr &part) {
        isFound |= part.kind == Expr::Kind::Name && part.name == name;
      });
  return isFound && syntax::isSizeName(name);
}

/// Changes the declarations of a copy.
class Redeclaration {
public:
  explicit Redeclaration(syntax::Kernel &kernel) : kernel(kernel) {}

  void apply(const syntax::Setting &setting) {
    const Expr &value = setting.value;
    if (setting.attribute == "accumulate")
      return setAccumulation(setting);
    kernel.isPruned |= isWord(value, "none") || !isWord(value);
    if (isWord(value, "none")) {
      if (!move(setting.name, kernel.outputs, kernel.locals) && !has(kernel.locals, setting.name))
        throw SpecError(setting.location,
                        quote(setting.name) + " is an input, so it cannot be dropped")
            .note("set it to the number that should stand for its elements");
    } else if (isWord(value)) {
      checkType({value.name, value.location});
      if (syntax::Tensor &tensor = get(setting.name); !tensor.constant)
        move(setting.name, kernel.locals, kernel.outputs);
      get(setting.name).type = {value.name, value.location};
    } else {
      checkNumber(value);
      move(setting.name, kernel.inputs, kernel.locals);
      move(setting.name, kernel.outputs, kernel.locals);
      get(setting.name).constant = value;
    }
  }

private:
  using Tensors = std::vector<syntax::Tensor>;

  static bool has(const Tensors &list, StringRef name) {
    return std::ranges::count(list, name, &syntax::Tensor::name) != 0;
  }

  static bool move(StringRef name, Tensors &from, Tensors &to) {
    auto found = std::ranges::find(from, name, &syntax::Tensor::name);
    if (found == from.end())
      return false;
    to.push_back(std::move(*found));
    from.erase(found);
    return true;
  }

  syntax::Tensor &get(StringRef name) {
    return const_cast<syntax::Tensor &>(*findTensor(kernel, name));
  }

  void setAccumulation(const syntax::Setting &setting) {
    if (!has(kernel.outputs, setting.name))
      throw SpecError(setting.location,
                      quote(setting.name) + " is not an output, so it cannot be added into");
    if (setting.value.kind != Expr::Kind::Integer || setting.value.value > 1)
      throw SpecError(setting.value.location, "'accumulate' is 0 or 1");
    for (syntax::Statement &statement : kernel.statements) {
      if (auto *definition = std::get_if<syntax::Definition>(&statement)) {
        if (definition->target.name == setting.name)
          definition->accumulates = setting.value.value != 0;
        continue;
      }
      for (syntax::Result &result : std::get<syntax::Call>(statement).results)
        if (result.name == setting.name)
          result.accumulates = setting.value.value != 0;
    }
  }

  syntax::Kernel &kernel;
};

SpecError unknownSetting(const syntax::Kernel &kernel, const syntax::Setting &setting) {
  std::vector<std::string> names = namesOf(kernel.parameters);
  llvm::append_range(names, namesOf(tensorsOf(kernel)));
  return SpecError(setting.location, "kernel " + quote(kernel.name) + " has no " +
                                         (setting.attribute.empty() ? "parameter or " : "") +
                                         "tensor " + quote(setting.name))
      .suggest(setting.name, names, "names that can be set");
}

} // namespace

const syntax::Tensor *findTensor(const syntax::Kernel &kernel, StringRef name) {
  for (const syntax::Tensor &tensor : tensorsOf(kernel))
    if (tensor.name == name)
      return &tensor;
  return nullptr;
}

syntax::Settings takeParameters(const syntax::Kernel &kernel, const syntax::Settings &settings,
                                const Functions &functions, Copier &copier) {
  if (kernel.parameters.size() > kMaxParameters)
    throw SpecError(kernel.location,
                    "a kernel can have at most " + llvm::Twine(kMaxParameters) + " parameters");
  syntax::Settings others = settings;
  for (const syntax::Setting &parameter : kernel.parameters) {
    if (!parameter.attribute.empty() || isWord(parameter.value, parameter.name))
      throw SpecError(parameter.location,
                      "a parameter is declared with its default, as in 'block = 128'");
    if (findTensor(kernel, parameter.name))
      throw SpecError(parameter.location,
                      "a parameter and a tensor are both named " + quote(parameter.name));
    auto setsIt = [&](const syntax::Setting &setting) {
      return setting.name == parameter.name && setting.attribute.empty();
    };
    auto given = llvm::find_if(llvm::reverse(settings), setsIt);
    Expr value = given != settings.rend() ? given->value : copier.copyValue(parameter.value);
    checkValue(value, functions);
    copier.values[parameter.name] = std::move(value);
    std::erase_if(others, setsIt);
  }
  return others;
}

syntax::Kernel applySettings(const syntax::Kernel &kernel, const syntax::Settings &settings,
                             const Functions &functions, Copier copier) {
  if (kernel.inputs.size() + kernel.outputs.size() > kMaxTensors)
    throw SpecError(std::next(tensorsOf(kernel).begin(), kMaxTensors)->location,
                    "a kernel can have at most " + llvm::Twine(kMaxTensors) + " tensors");
  for (const syntax::Tensor &tensor : tensorsOf(kernel))
    if (const syntax::Tensor *first = findTensor(kernel, tensor.name); first != &tensor)
      throw SpecError(tensor.location, "two tensors are named " + quote(tensor.name))
          .note("the first is here", first->location);
  syntax::Settings ofTensors;
  llvm::StringMap<Expr> majors;
  for (const syntax::Setting &setting : settings) {
    if (setting.attribute.empty() && hasSize(kernel, setting.name) &&
        !findTensor(kernel, setting.name)) {
      checkNumber(setting.value);
      copier.values[setting.name] = setting.value;
    }
  }
  for (syntax::Setting &setting : takeParameters(kernel, settings, functions, copier)) {
    if (setting.attribute.empty() && copier.values.contains(setting.name))
      continue;
    if (!findTensor(kernel, setting.name))
      throw unknownSetting(kernel, setting);
    if (setting.attribute == "major")
      majors[setting.name] = std::move(setting.value);
    else if (setting.attribute.empty() || setting.attribute == "accumulate")
      ofTensors.push_back(std::move(setting));
    else
      throw SpecError(setting.location, "a tensor has no attribute " + quote(setting.attribute))
          .suggest(setting.attribute, {"major", "accumulate"}, "attributes that can be set");
  }

  syntax::Kernel copy{copier.place(kernel)};
  copy.isPruned = kernel.isPruned;
  for (auto list : {&syntax::Kernel::inputs, &syntax::Kernel::outputs, &syntax::Kernel::locals}) {
    for (syntax::Tensor tensor : kernel.*list) {
      if (auto major = majors.find(tensor.name); major != majors.end())
        tensor.major = major->second;
      checkType((copy.*list).emplace_back(copier(tensor)).type);
      if (tensor.isByValue)
        copier.scalars.insert(tensor.name);
    }
  }
  for (const Expr &condition : kernel.conditions)
    copy.conditions.push_back(copier(condition));
  for (const syntax::Statement &statement : kernel.statements)
    copy.statements.push_back(copier(statement));
  for (const syntax::Setting &setting : ofTensors)
    Redeclaration(copy).apply(setting);
  return copy;
}

} // namespace octile::dsl
