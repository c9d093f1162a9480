// `octile compile`, `explain` and `check`, which need no GPU and never look for one.

#include "runtime/Error.h"
#include "runtime/Files.h"
#include "tools/octile/Commands.h"
#include "tools/octile/Compilation.h"
#include "tools/octile/Output.h"

#include <cstdio>

#include <unistd.h>

namespace octile::cli {

namespace fs = std::filesystem;

/// An error here is ignored, since writing the file then fails with a better message.
static void prepareOutput(const fs::path &path, const Arguments &arguments) {
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  requireOutputPath(path, arguments);
}

static void emitStage(Compilation &compilation, const Arguments &arguments) {
  bool toStandardOutput = arguments.output.empty() || arguments.output == "-";
  if (toStandardOutput && arguments.emit == OCTILE_STAGE_CUBIN && isatty(STDOUT_FILENO))
    throw UsageError("a cubin is not text; name a file with -o");
  std::string_view bytes = compilation.emit(*arguments.emit);
  compilation.printWarnings();
  if (toStandardOutput) {
    print(bytes);
    return;
  }
  prepareOutput(arguments.output, arguments);
  runtime::writeFile(arguments.output, bytes);
}

/// `-o` names the manifest, with or without its extension, or a folder.
static fs::path manifestPath(const std::string &output, const std::string &kernel) {
  std::error_code missing;
  if (output.empty() || output.ends_with('/') || fs::is_directory(output, missing))
    return fs::path(output) / (kernel + ".json");
  fs::path path = output;
  if (path.extension() == ".ptx" || path.extension() == ".cubin")
    return path.replace_extension(".json");
  return path.extension() == ".json" ? output : output + ".json";
}

static void storeKernel(Compilation &compilation, const Arguments &arguments) {
  if (arguments.output == "-")
    throw UsageError("a compiled kernel is several files, so '-o -' needs --emit");
  Kernel kernel = compilation.kernel();
  compilation.printWarnings();
  if (arguments.output == "/dev/null")
    return;
  fs::path path = manifestPath(arguments.output, compilation.signature().kernel);
  auto beside = [&](const char *extension) {
    return fs::path(path).replace_extension(extension).string();
  };
  for (const char *extension : {".json", ".ptx", ".cubin"})
    prepareOutput(beside(extension), arguments);
  kernel.save(path);

  bool assembled = compilation.hasAssembler();
  printLine(runtime::concat("wrote ", path.string(), ", ", beside(".ptx"),
                            assembled ? ", " + beside(".cubin") : ""));
  if (!assembled)
    std::fputs("note: no ptxas was found, so the driver will assemble the PTX\n", stderr);
}

void compile(const Arguments &arguments) {
  CompileJob job(arguments);
  Compilation compilation(job);
  if (arguments.emit)
    emitStage(compilation, arguments);
  else
    storeKernel(compilation, arguments);
  job.printUnmatched();
}

void explain(const Arguments &arguments) {
  CompileJob job(arguments);
  Compilation compilation(job);
  std::string text = arguments.json ? compilation.plan() : compilation.explain();
  compilation.printWarnings();
  job.printUnmatched();
  printLine(text);
}

void check(const Arguments &arguments) {
  Compilation compilation{CompileJob(arguments)};
  compilation.verify();
  compilation.printWarnings();
  printLine("ok: " + arguments.file);
}

} // namespace octile::cli
