// What the commands share for their output.

#include "tools/octile/Output.h"

#include "runtime/Error.h"
#include "runtime/Files.h"

#include <cstdio>
#include <cstring>

namespace octile::cli {

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0)
    runtime::fail(OCTILE_BAD_FILE, "cannot write to standard output: ", std::strerror(errno));
}

void printLine(std::string_view text) {
  print(runtime::concat(text.substr(0, text.find_last_not_of('\n') + 1), "\n"));
}

void requireOutputPath(const std::string &path, const Arguments &arguments) {
  std::error_code missing;
  for (const std::string &input : {arguments.file, arguments.inputs})
    if (std::filesystem::equivalent(path, input, missing))
      runtime::fail(OCTILE_BAD_FILE, "writing '", path, "' would replace an input");
  runtime::requireWritable(path);
}

} // namespace octile::cli
