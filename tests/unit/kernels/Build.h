// One kernel, compiled through the C API.

#pragma once

#include "octile/compiler.h"
#include "octile/runtime.hpp"
#include "tests/unit/kernels/Tensors.h"

#include <optional>

namespace octile::test {

/// Such as "K=96,M=7".
std::string print(const Sizes &sizes);

/// All that decides a kernel's code.
struct Recipe {
  /// A kernel of a file under examples/.
  static Recipe ofExample(const std::string &file, const std::string &kernel = "");
  /// Each kernel of each file there.
  static std::vector<Recipe> ofExamples();

  std::string source;
  std::string kernel;
  /// The lines of a schedule to replace the spec's own. With none, the spec's own stays.
  std::vector<std::string> directives = {};
  Sizes fixed = {};
  Sizes hints = {};
  bool dependentLaunch = true;
  std::string file = "drawn.oct";
  std::string target = "sm_90a";

  std::string schedule() const;
  /// Enough to compile it again by hand.
  std::string str() const;
};

/// Each method throws a std::runtime_error with the diagnostics when the compiler fails.
class Build {
public:
  explicit Build(Recipe recipe);

  const Recipe &recipe() const { return given; }
  octile_compilation *get() const { return handle.get(); }

  std::vector<std::string> kernels();
  const runtime::Manifest &manifest();
  /// The words after each directive of the complete schedule.
  std::map<std::string, std::string> directives();
  /// Which of the recipe's directives the compiler refuses, if any.
  std::optional<size_t> refusedDirective();
  const Kernel &kernel();

  template <typename Result>
  Result require(Result result) const {
    if (!result)
      throw std::runtime_error(octile_compilation_diagnostics(get()));
    return result;
  }

private:
  Recipe given;
  std::unique_ptr<octile_compilation, decltype(&octile_compilation_destroy)> handle;
  std::optional<runtime::Manifest> parsed;
  std::optional<Kernel> loaded;
};

} // namespace octile::test
