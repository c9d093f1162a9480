#include "tests/unit/kernels/Build.h"

#include "runtime/Error.h"
#include "runtime/Files.h"
#include "runtime/ManifestJson.h"

#include <filesystem>
#include <set>
#include <sstream>

namespace octile::test {

using runtime::concat;

std::string print(const Sizes &sizes) {
  std::string text;
  for (const auto &[name, value] : sizes)
    text += concat(text.empty() ? "" : ",", name, "=", value);
  return text;
}

/// The program may have been carried to a GPU host, and run from a checkout there.
static std::filesystem::path examplesFolder() {
  std::filesystem::path built = OCTILE_SOURCE_DIR "/examples";
  return std::filesystem::exists(built) ? built : "examples";
}

Recipe Recipe::ofExample(const std::string &file, const std::string &kernel) {
  Recipe recipe{runtime::readFile(examplesFolder() / file, SIZE_MAX), kernel};
  recipe.file = file;
  if (kernel.empty())
    recipe.kernel = Build(recipe).kernels().front();
  return recipe;
}

std::vector<Recipe> Recipe::ofExamples() {
  std::set<std::string> files;
  for (const auto &entry : std::filesystem::directory_iterator(examplesFolder()))
    if (entry.path().extension() == ".oct")
      files.insert(entry.path().filename());
  std::vector<Recipe> recipes;
  for (const std::string &file : files)
    for (const std::string &kernel : Build(ofExample(file)).kernels())
      recipes.push_back(ofExample(file, kernel));
  return recipes;
}

std::string Recipe::schedule() const {
  std::string text = "schedule " + kernel + " {\n";
  for (const std::string &line : directives)
    text += "  " + line + "\n";
  return text + "}\n";
}

std::string Recipe::str() const {
  return concat(file == Recipe().file ? source : concat("# ", kernel, " of ", file, "\n"),
                directives.empty() ? "" : schedule(), "# fixed: ", print(fixed),
                "; hints: ", print(hints), dependentLaunch ? "" : "; no dependent launch", "; for ",
                target, "\n");
}

Build::Build(Recipe recipe)
    : given(std::move(recipe)), handle(nullptr, octile_compilation_destroy) {
  octile_options *options = octile_options_create();
  octile_options_set_kernel(options, given.kernel.c_str());
  for (const auto &[name, value] : given.fixed)
    octile_options_set_size(options, name.c_str(), value);
  for (const auto &[name, value] : given.hints)
    octile_options_set_hint(options, name.c_str(), value);
  if (!given.directives.empty())
    octile_options_set_schedule(options, given.schedule().c_str());
  octile_options_set_target(options, given.target.c_str());
  octile_options_set_dependent_launch(options, given.dependentLaunch);
  handle.reset(octile_compilation_create(given.source.data(), given.source.size(),
                                         given.file.c_str(), options));
  octile_options_destroy(options);
}

std::vector<std::string> Build::kernels() {
  std::vector<std::string> names;
  for (const char *const *name = require(octile_compilation_kernels(get())); *name; ++name)
    names.emplace_back(*name);
  return names;
}

const runtime::Manifest &Build::manifest() {
  if (!parsed)
    parsed = runtime::parseManifest(require(octile_compilation_manifest(get())));
  return *parsed;
}

std::map<std::string, std::string> Build::directives() {
  std::map<std::string, std::string> lines;
  std::istringstream text(manifest().variants.back().schedule);
  for (std::string name, words; text >> name && std::getline(text, words);)
    if (name != "schedule" && name != "#" && !words.empty())
      lines.try_emplace(name, words.substr(1));
  return lines;
}

std::optional<size_t> Build::refusedDirective() {
  if (octile_compilation_manifest(get()))
    return std::nullopt;
  // The first directive is on line 2.
  std::string_view place = "<schedule>:";
  std::string diagnostics = octile_compilation_diagnostics(get());
  size_t line = diagnostics.starts_with(place) ? std::stoul(diagnostics.substr(place.size())) : 0;
  require(line >= 2 && line - 2 < given.directives.size());
  return line - 2;
}

const Kernel &Build::kernel() {
  if (loaded)
    return *loaded;
  std::string_view cubin;
  if (size_t size = 0; octile_compilation_ptxas(get())) {
    const char *bytes = require(octile_compilation_emit(get(), OCTILE_STAGE_CUBIN, &size));
    cubin = {bytes, size};
  }
  std::string ptx = require(octile_compilation_emit(get(), OCTILE_STAGE_PTX, nullptr));
  return loaded.emplace(Kernel::create(require(octile_compilation_manifest(get())), ptx, cubin));
}

} // namespace octile::test
