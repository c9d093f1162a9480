// The `octile` command: dispatches, and turns each kind of failure into a message and a status.

#include "tools/octile/Commands.h"
#include "tools/octile/Compilation.h"
#include "tools/octile/Output.h"

#include <cstdio>

using namespace octile::cli;

static void dispatch(const Arguments &arguments) {
  switch (arguments.command) {
  case Command::Compile:
    return compile(arguments);
  case Command::Run:
    return run(arguments);
  case Command::Bench:
    return bench(arguments);
  case Command::Tune:
    return tune(arguments);
  case Command::Explain:
    return explain(arguments);
  case Command::Check:
    return check(arguments);
  case Command::Help:
    return print(arguments.help);
  case Command::Version:
    return printLine(std::string("octile ") + octile_compiler_version());
  }
}

int main(int argc, char **argv) {
  constexpr int kFault = 1, kWrongUsage = 2;
  try {
    dispatch(parseArguments(std::vector<std::string_view>(argv + 1, argv + argc)));
    return 0;
  } catch (const Diagnostics &diagnostics) {
    std::fputs(diagnostics.what(), stderr);
    return kFault;
  } catch (const std::bad_alloc &) {
    std::fputs("octile: error: out of memory\n", stderr);
    return kFault;
  } catch (const std::exception &error) {
    std::fprintf(stderr, "octile: error: %s\n", error.what());
    return dynamic_cast<const UsageError *>(&error) ? kWrongUsage : kFault;
  }
}
