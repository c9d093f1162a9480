// A spec with the files that it imports, and the names that each of them can see.

#pragma once

#include "dsl/syntax/Syntax.h"

#include "llvm/ADT/StringMap.h"
#include "llvm/Support/SourceMgr.h"

#include <deque>

namespace octile::dsl {

/// The text of each path.
using FileTexts = std::map<std::string, std::string>;

/// A name is looked up from the place where it is written, so a file means the same to every
/// importer. All methods throw SpecError.
class Modules {
public:
  /// The spec is the main file of `sources`, which also keeps every other text. Imports read
  /// `texts`, or the file system if there are none.
  Modules(llvm::SourceMgr &sources, std::optional<FileTexts> texts);

  /// Parses the spec and all that it imports. A `schedule` text replaces its schedules.
  void load(const std::optional<std::string> &schedule);

  const syntax::File &spec() const { return modules.front().file; }
  /// The schedules that replace the spec's, if any.
  const std::optional<std::vector<syntax::Schedule>> &replacement() const { return replaced; }
  /// The fns of every file.
  std::vector<const syntax::Function *> allFunctions() const;
  /// The imported files, apart from the library's.
  const std::vector<std::string> &importedPaths() const { return paths; }

  /// Each gives null for an unknown name. The fns include the built-in ones of builtins.oct.
  const syntax::Function *findFunction(llvm::StringRef name, Location from) const;
  const syntax::Kernel *findKernel(llvm::StringRef name, Location from) const;
  /// For suggestions.
  std::vector<std::string> functionNames(Location from) const;
  std::vector<std::string> kernelNames(Location from) const;
  /// Those that the file of `from` has for the kernel of that name.
  std::vector<syntax::Schedule> schedulesOf(llvm::StringRef kernel, Location from) const;
  bool isOneFile(Location lhs, Location rhs) const { return owners[lhs.file] == owners[rhs.file]; }

  /// Keeps a text that sees the spec's names. Returns it, and its number in `files`.
  std::pair<llvm::StringRef, unsigned> addText(llvm::StringRef name, llvm::StringRef text);
  /// The number of a new entry of `files`, for `file` as it is called from `call`.
  unsigned addCall(unsigned file, Location call);

  const std::shared_ptr<Files> files = std::make_shared<Files>();

private:
  struct Module {
    syntax::File file;
    bool isEmbedded = false;
    bool isLoaded = false;
    std::vector<const Module *> imports = {};
    llvm::StringMap<const syntax::Function *> functions = {};
    llvm::StringMap<const syntax::Kernel *> kernels = {};
    llvm::StringMap<std::vector<syntax::Schedule>> schedules = {};
  };
  template <typename Item>
  using Table = llvm::StringMap<const Item *> Module::*;

  Module &addModule(llvm::StringRef name, llvm::StringRef text, bool isEmbedded);
  void link(Module &module);
  const Module &import(syntax::Name request);
  std::unique_ptr<llvm::MemoryBuffer> read(const std::string &path, Location request) const;
  template <typename Item>
  const Item *find(Table<Item> table, llvm::StringRef name, Location from) const;
  template <typename Item>
  std::vector<std::string> namesIn(Table<Item> table, Location from) const;

  llvm::SourceMgr &sources;
  std::optional<FileTexts> texts;
  std::deque<Module> modules;
  llvm::StringMap<Module *> byName;
  /// The module of each of `files`.
  std::vector<const Module *> owners;
  const Module *builtIns = nullptr;
  std::vector<std::string> paths;
  size_t importedBytes = 0;
  std::optional<std::vector<syntax::Schedule>> replaced;
};

} // namespace octile::dsl
