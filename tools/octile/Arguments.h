// The command line of `octile`.

#pragma once

#include "octile/compiler.h"

#include <map>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

namespace octile::cli {

enum class Command : uint8_t { Compile, Run, Bench, Tune, Explain, Check, Help, Version };
enum class Device : uint8_t { Gpu, Simulator };

using SizeValues = std::map<std::string, int64_t>;

struct Arguments {
  Command command = Command::Help;
  /// What Command::Help prints.
  std::string help;

  std::string file;
  std::string kernel;
  std::map<std::string, std::string> parameters;
  SizeValues sizes;
  SizeValues hints;
  std::string sweep;
  std::string tuning;
  std::string gpu;
  /// Empty for that of the GPU that runs the kernel, or else Hopper's.
  std::string target;
  std::optional<std::string> schedule;
  std::optional<int> sms;
  bool batchInvariant = false;
  bool dependentLaunch = true;

  std::optional<octile_stage> emit;
  std::string output;
  std::optional<Device> device;
  std::string inputs;
  std::string outputs;
  uint64_t seed = 0;
  bool check = true;
  bool json = false;
  int candidates = 16;
  std::string save;
};

/// Ends the program with status 2.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// `words` leaves out the program's name. Throws a UsageError.
Arguments parseArguments(std::span<const std::string_view> words);

} // namespace octile::cli
