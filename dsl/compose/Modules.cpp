// Finds and parses imports, depth first, and indexes the declarations of each file.

#include "dsl/compose/Modules.h"

#include "dsl/compose/Embedded.h"
#include "dsl/kernel/Limits.h"
#include "dsl/syntax/Parser.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

using llvm::StringRef;
using llvm::Twine;

namespace octile::dsl {

constexpr llvm::StringLiteral kLibraryFolder = "<library>/";

static std::string normalize(StringRef path) {
  llvm::SmallString<128> normal(path);
  llvm::sys::path::remove_dots(normal, /*remove_dot_dot=*/false);
  return normal.str().str();
}

Modules::Modules(llvm::SourceMgr &sources, std::optional<FileTexts> given) : sources(sources) {
  if (!given)
    return;
  texts.emplace();
  for (auto &[path, text] : *given)
    (*texts)[normalize(path)] = std::move(text);
}

void Modules::load(const std::optional<std::string> &schedule) {
  const llvm::MemoryBuffer &buffer = *sources.getMemoryBuffer(sources.getMainFileID());
  Module &spec = addModule(buffer.getBufferIdentifier(), buffer.getBuffer(), /*isEmbedded=*/false);
  if (schedule) {
    auto [text, file] = addText("<schedule>", *schedule);
    syntax::File given = parseSchedules(text, file);
    if (!given.kernels.empty())
      throw SpecError(given.kernels.front().location, "expected only schedules, not a kernel");
    if (!given.imports.empty())
      throw SpecError(given.imports.front().location, "expected only schedules, not an import");
    llvm::append_range(spec.file.functions, given.functions);
    spec.file.schedules.clear();
    replaced = std::move(given.schedules);
  }
  Module &prelude = addModule("<built-in>", embeddedFiles().front().text, /*isEmbedded=*/true);
  link(prelude);
  builtIns = &prelude;
  link(spec);
}

std::pair<StringRef, unsigned> Modules::addText(StringRef name, StringRef text) {
  unsigned buffer =
      sources.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBufferCopy(text, name), {});
  files->push_back({name.str()});
  owners.push_back(&modules.front());
  return {sources.getMemoryBuffer(buffer)->getBuffer(), files->size() - 1};
}

unsigned Modules::addCall(unsigned file, Location call) {
  files->push_back({(*files)[file].name, call});
  owners.push_back(owners[file]);
  return files->size() - 1;
}

Modules::Module &Modules::addModule(StringRef name, StringRef text, bool isEmbedded) {
  Module &module = modules.emplace_back(Module{{}, isEmbedded});
  if (modules.size() == 1) {
    files->push_back({name.str()});
    owners.push_back(&module);
  } else {
    text = addText(name, text).first;
    owners.back() = &module;
  }
  byName[normalize(name)] = &module;
  importedBytes += text.size();
  module.file = parse(text, files->size() - 1);
  return module;
}

void Modules::link(Module &module) {
  for (const syntax::Function &function : module.file.functions)
    if (auto [first, isNew] = module.functions.try_emplace(function.name, &function); !isNew)
      throw SpecError(function.location, "fn " + quote(function.name) + " is defined twice")
          .note("the first is here", first->second->location);
  for (const syntax::Kernel &kernel : module.file.kernels)
    if (auto [first, isNew] = module.kernels.try_emplace(kernel.name, &kernel); !isNew)
      throw SpecError(kernel.location, "two kernels are named " + quote(kernel.name))
          .note("the first is here", first->second->location);
  for (syntax::Name request : module.file.imports)
    if (const Module *imported = &import(request); !llvm::is_contained(module.imports, imported))
      module.imports.push_back(imported);
  for (const syntax::Schedule &schedule : module.file.schedules) {
    if (!findKernel(schedule.name, schedule.location))
      throw SpecError(schedule.location,
                      "there is no kernel " + quote(schedule.name) + " to schedule")
          .suggest(schedule.name, kernelNames(schedule.location), "kernels");
    module.schedules[schedule.name].push_back(schedule);
  }
  module.isLoaded = true;
}

/// Null if there is no such file.
std::unique_ptr<llvm::MemoryBuffer> Modules::read(const std::string &path, Location request) const {
  if (texts) {
    auto found = texts->find(path);
    return found == texts->end() ? nullptr : llvm::MemoryBuffer::getMemBuffer(found->second);
  }
  llvm::sys::fs::file_status status;
  if (llvm::sys::fs::status(path, status))
    return nullptr;
  // A pipe or a device might never end.
  if (!llvm::sys::fs::is_regular_file(status) || status.getSize() > kMaxSourceBytes)
    throw SpecError(request,
                    quote(path) + " is not a file of at most " + Twine(kMaxSourceBytes) + " bytes");
  auto buffer = llvm::MemoryBuffer::getFile(path);
  if (!buffer)
    throw SpecError(request, "cannot read " + quote(path) + ": " + buffer.getError().message());
  return std::move(*buffer);
}

const Modules::Module &Modules::import(syntax::Name request) {
  auto load = [&](const std::string &name, StringRef text, bool isEmbedded) -> const Module & {
    if (const Module *known = byName.lookup(name)) {
      if (!known->isLoaded)
        throw SpecError(request.location, quote(name) + " imports itself")
            .note("move what the files share into one that imports none of them");
      return *known;
    }
    // The built-in functions are a module too.
    if (modules.size() > kMaxFiles || importedBytes + text.size() > kMaxTotalBytes)
      throw SpecError(request.location, "a spec and its imports can have at most " +
                                            Twine(kMaxFiles) + " files and " +
                                            Twine(kMaxTotalBytes) + " bytes");
    if (!isEmbedded)
      paths.push_back(name);
    Module &module = addModule(name, text, isEmbedded);
    link(module);
    return module;
  };

  if (request.name.empty() || request.name.contains('\0'))
    throw SpecError(request.location, "expected the name of a file");
  llvm::SmallString<128> beside;
  if (!llvm::sys::path::is_absolute(request.name))
    beside = llvm::sys::path::parent_path((*files)[request.location.file].name);
  llvm::sys::path::append(beside, request.name);
  std::string path = normalize(beside);
  if (!owners[request.location.file]->isEmbedded) {
    if (byName.contains(path))
      return load(path, "", /*isEmbedded=*/false);
    if (std::unique_ptr<llvm::MemoryBuffer> buffer = read(path, request.location))
      return load(path, buffer->getBuffer(), /*isEmbedded=*/false);
  }

  StringRef name = request.name;
  name.consume_front("library/");
  std::span<const EmbeddedFile> library = embeddedFiles().subspan(1);
  for (const EmbeddedFile &file : library)
    if (StringRef(file.name) == name)
      return load((kLibraryFolder + name).str(), file.text, /*isEmbedded=*/true);
  throw SpecError(request.location,
                  "there is no file " + quote(path) + ", and none of that name in the library")
      .suggest(name, namesOf(library), "files of the library");
}

template <typename Item>
const Item *Modules::find(Table<Item> table, StringRef name, Location from) const {
  const Module &module = *owners[from.file];
  if (const Item *own = (module.*table).lookup(name))
    return own;
  const Item *found = nullptr;
  for (const Module *imported : module.imports) {
    const Item *other = (imported->*table).lookup(name);
    if (found && other)
      throw SpecError(from, "two imports define " + quote(name))
          .note("one is here", found->location)
          .note("the other is here", other->location);
    found = found ? found : other;
  }
  // The helpers of the built-in functions are their own.
  return found || !builtIns || name.starts_with("_") ? found : (builtIns->*table).lookup(name);
}

template <typename Item>
std::vector<std::string> Modules::namesIn(Table<Item> table, Location from) const {
  std::vector<const Module *> visible = {owners[from.file]};
  llvm::append_range(visible, owners[from.file]->imports);
  visible.push_back(builtIns);
  std::vector<std::string> names;
  for (const Module *module : visible) {
    std::vector<const Item *> items;
    for (const auto &entry : module->*table)
      items.push_back(entry.second);
    std::ranges::sort(items);
    for (const Item *item : items)
      if (!item->name.starts_with("_"))
        names.push_back(item->name.str());
  }
  return names;
}

const syntax::Function *Modules::findFunction(StringRef name, Location from) const {
  return find(&Module::functions, name, from);
}

const syntax::Kernel *Modules::findKernel(StringRef name, Location from) const {
  return find(&Module::kernels, name, from);
}

std::vector<std::string> Modules::functionNames(Location from) const {
  return namesIn(&Module::functions, from);
}

std::vector<std::string> Modules::kernelNames(Location from) const {
  return namesIn(&Module::kernels, from);
}

std::vector<syntax::Schedule> Modules::schedulesOf(StringRef kernel, Location from) const {
  return owners[from.file]->schedules.lookup(kernel);
}

std::vector<const syntax::Function *> Modules::allFunctions() const {
  std::vector<const syntax::Function *> functions;
  for (const Module &module : modules)
    llvm::append_range(functions, llvm::make_pointer_range(module.file.functions));
  return functions;
}

} // namespace octile::dsl
