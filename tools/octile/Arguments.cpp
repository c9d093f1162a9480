// Parses the command line from a table of options, which also makes the help.

#include "tools/octile/Arguments.h"

#include "runtime/Targets.h"
#include "runtime/Text.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <limits>

namespace octile::cli {

using runtime::concat;

namespace {

/// In the order of Command.
constexpr std::array<std::string_view, 6> kCommands = {"compile", "run",     "bench",
                                                       "tune",    "explain", "check"};
constexpr std::array kSummaries = {
    "Compile a kernel to the code and manifest that the runtime loads",
    "Run a kernel and check its result against the FP64 reference",
    "Time a kernel on the GPU",
    "Time the likeliest schedules on the GPU and print the fastest",
    "Print a kernel's schedule, and what each launch computes and costs",
    "Check every fn, kernel and schedule of a file, with no sizes given"};
/// In the order of octile_stage, and of Device.
constexpr std::array<std::string_view, 7> kStages = {"alg",  "tile", "pipe", "sm90",
                                                     "llvm", "ptx",  "cubin"};
constexpr std::array<std::string_view, 2> kDevices = {"gpu", "sim"};

constexpr int64_t kLargestSize = std::numeric_limits<int32_t>::max();

template <typename... Parts>
[[noreturn]] void misuse(const Parts &...parts) {
  throw UsageError(concat(parts...));
}

/// What follows an option. Each accessor throws a UsageError that names the option.
struct Value {
  std::string_view option;
  std::string text;

  int64_t integer(int64_t lowest, int64_t highest) const {
    int64_t value = 0;
    auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || *end != '\0' || value < lowest || value > highest)
      misuse(option, " got '", text, "'; expected an integer from ", lowest, " to ", highest);
    return value;
  }

  template <typename Enum>
  Enum choice(std::span<const std::string_view> names) const {
    auto found = std::ranges::find(names, text);
    if (found != names.end())
      return static_cast<Enum>(found - names.begin());
    misuse(option, " got '", text, "'; expected one of ", runtime::join(names, ", "));
  }

  std::string_view target() const {
    return runtime::kTargetNames[choice<size_t>(runtime::kTargetNames)];
  }

  /// Reads NAME=NUMBER pairs, between commas or spaces.
  void addTo(SizeValues &values) const;
  /// Reads NAME=VALUE pairs, between the commas that are outside parentheses.
  void addTo(std::map<std::string, std::string> &values) const;
};

constexpr unsigned bit(Command command) { return 1U << static_cast<unsigned>(command); }
constexpr unsigned kCompile = bit(Command::Compile), kRun = bit(Command::Run),
                   kBench = bit(Command::Bench), kTune = bit(Command::Tune),
                   kExplain = bit(Command::Explain), kAll = ~0U;
constexpr std::string_view kSizeList = "NAME=N,...";

struct Option {
  std::string_view name;
  /// What the help shows for its value. Empty for a switch.
  std::string_view value;
  unsigned commands;
  std::string_view help;
  void (*apply)(Arguments &, const Value &);
};

constexpr std::array<Option, 22> kOptions = {{
    {"--kernel", "NAME", kAll, "The kernel, if the file has several, or a pipeline: 'a | b'",
     [](Arguments &a, const Value &v) { a.kernel = v.text; }},
    {"--set", "NAME=VALUE,...", kAll, "Set the kernel's parameters, or its tensors' types",
     [](Arguments &a, const Value &v) { v.addTo(a.parameters); }},
    {"--size", kSizeList, kAll, "Fix sizes at compile time",
     [](Arguments &a, const Value &v) { v.addTo(a.sizes); }},
    {"--hint", kSizeList, kAll, "Typical values of sizes that stay run-time values",
     [](Arguments &a, const Value &v) { v.addTo(a.hints); }},
    {"--sweep", "NAME", kCompile | kExplain, "Make a ladder of variants for a run-time size",
     [](Arguments &a, const Value &v) { a.sweep = v.text; }},
    {"--tuning", "FILE", kCompile | kExplain | kRun | kBench, "Take schedules from a tuning file",
     [](Arguments &a, const Value &v) { a.tuning = v.text; }},
    {"--gpu", "NAME", kCompile | kExplain, "The GPU whose tuning entries count: 'NVIDIA H200'",
     [](Arguments &a, const Value &v) { a.gpu = v.text; }},
    {"--schedule", "TEXT", kAll & ~kTune, "Replace the spec's schedules: 'stages 4; cluster m 2'",
     [](Arguments &a, const Value &v) { a.schedule = v.text; }},
    {"--target", "NAME", kAll, "sm_90a (Hopper), or sm_89 (Ada and later GPUs)",
     [](Arguments &a, const Value &v) { a.target = v.target(); }},
    {"--sms", "N", kAll, "Plan for, and run on, at most N SMs",
     [](Arguments &a, const Value &v) { a.sms = v.integer(1, 1024); }},
    {"--batch-invariant", "", kAll, "Give a row the same bits however many rows there are",
     [](Arguments &a, const Value &) { a.batchInvariant = true; }},
    {"--no-dependent-launch", "", kAll, "Start only once the stream's previous kernel has ended",
     [](Arguments &a, const Value &) { a.dependentLaunch = false; }},
    {"--emit", "STAGE", kCompile, "Write one stage: alg, tile, pipe, sm90, llvm, ptx or cubin",
     [](Arguments &a, const Value &v) { a.emit = v.choice<octile_stage>(kStages); }},
    {"-o", "PATH", kCompile, "Where to write (KERNEL.json; with --emit, standard output)",
     [](Arguments &a, const Value &v) { a.output = v.text; }},
    {"--device", "gpu|sim", kRun, "Where to run (a GPU if there is one, else the simulator)",
     [](Arguments &a, const Value &v) { a.device = v.choice<Device>(kDevices); }},
    {"--inputs", "FILE", kRun | kBench | kTune, "Read the inputs from a safetensors file",
     [](Arguments &a, const Value &v) { a.inputs = v.text; }},
    {"--outputs", "FILE", kRun, "Write the outputs to a safetensors file",
     [](Arguments &a, const Value &v) { a.outputs = v.text; }},
    {"--seed", "N", kRun | kBench | kTune, "Seed the random inputs and the simulator (0)",
     [](Arguments &a, const Value &v) { a.seed = v.integer(0, INT64_MAX); }},
    {"--no-check", "", kRun, "Skip the comparison with the reference",
     [](Arguments &a, const Value &) { a.check = false; }},
    {"--json", "", kBench | kExplain, "Print the result as JSON",
     [](Arguments &a, const Value &) { a.json = true; }},
    {"--candidates", "N", kTune, "Time at most N schedules (16)",
     [](Arguments &a, const Value &v) { a.candidates = v.integer(1, 256); }},
    {"--save", "FILE", kTune, "Add the winner to a tuning file",
     [](Arguments &a, const Value &v) { a.save = v.text; }},
}};

} // namespace

void Value::addTo(SizeValues &values) const {
  if (text.find("，") != std::string::npos)
    misuse(option, " has a full-width comma (U+FF0C); expected ','");
  if (text.find("＝") != std::string::npos)
    misuse(option, " has a full-width equals sign (U+FF1D); expected '='");
  std::string_view rest = text;
  auto take = [&](size_t count) {
    std::string taken(rest.substr(0, count));
    rest.remove_prefix(taken.size());
    return taken;
  };
  constexpr std::string_view kBlanks = " \t\r\n", kBreaks = " \t\r\n,", kNameEnds = " \t\r\n,=";
  take(rest.find_first_not_of(kBreaks));
  do {
    std::string name = take(rest.find_first_of(kNameEnds));
    take(rest.find_first_not_of(kBlanks));
    if (name.empty() || take(1) != "=")
      misuse(option, " got '", text, "'; expected a list such as N=4096,K=7168");
    take(rest.find_first_not_of(kBlanks));
    std::string number = take(rest.find_first_of(kBreaks));
    std::string label = concat(option, " ", name);
    int64_t value = Value{label, number}.integer(0, kLargestSize);
    if (int64_t first = values.try_emplace(name, value).first->second; first != value)
      misuse(option, " gives ", name, " two values, ", first, " and ", value);
    take(rest.find_first_not_of(kBreaks));
  } while (!rest.empty());
}

void Value::addTo(std::map<std::string, std::string> &values) const {
  auto trim = [](std::string_view word) {
    word.remove_prefix(std::min(word.find_first_not_of(' '), word.size()));
    return std::string(word.substr(0, word.find_last_not_of(' ') + 1));
  };
  for (std::string_view rest = text; !rest.empty();) {
    size_t end = 0;
    for (int open = 0; end < rest.size() && (open > 0 || rest[end] != ','); ++end)
      open += static_cast<int>(rest[end] == '(') - static_cast<int>(rest[end] == ')');
    std::string_view item = rest.substr(0, end);
    size_t sign = item.find('=');
    if (sign == item.npos || trim(item.substr(0, sign)).empty())
      misuse(option, " got '", text, "'; expected a list such as block=64,x=f16");
    std::string value = trim(item.substr(sign + 1));
    if (const auto &[name, first] = *values.try_emplace(trim(item.substr(0, sign)), value).first;
        first != value)
      misuse(option, " gives ", name, " two values, ", first, " and ", value);
    rest.remove_prefix(std::min(end + 1, rest.size()));
  }
}

static std::string column(std::string text, size_t width) {
  text.resize(std::max(width, text.size() + 1), ' ');
  return "  " + text;
}

static std::string programHelp() {
  std::string text = "Octile compiles tensor maths to FP8 kernels for Hopper and Ada GPUs.\n\n"
                     "Usage: octile COMMAND FILE [OPTIONS]\n\n";
  for (size_t i = 0; i < kCommands.size(); ++i)
    text += concat(column(std::string(kCommands[i]), 10), kSummaries[i], "\n");
  return text + "\n'octile COMMAND --help' lists its options, and 'octile --version' the release.\n"
                "Exit status: 0 fine, 1 a fault in the input or a failed check, 2 wrong usage.\n";
}

static std::string commandHelp(Command command) {
  auto index = static_cast<size_t>(command);
  std::string text =
      concat(kSummaries[index], ".\n\nUsage: octile ", kCommands[index], " FILE [OPTIONS]\n\n");
  for (const Option &option : kOptions)
    if (option.commands & bit(command))
      text += concat(column(concat(option.name, " ", option.value), 23), option.help, "\n");
  return text;
}

static bool asksForHelp(std::string_view word) { return word == "--help" || word == "-h"; }

/// Whether a word continues a list of sizes that the shell has split, as in `--size N=64, K=128`.
/// Until the spec has been named, a word that could be a path is taken for one.
static bool continuesList(std::string_view list, std::string_view word, bool hasSpec) {
  if (list.ends_with('=') || word.starts_with(','))
    return true;
  if (hasSpec)
    return !word.starts_with('-');
  return word.find('=') != word.npos && word.find_first_of("-./") == word.npos;
}

/// Applies the option at the front of `words`, and returns how many words it took.
static size_t parseOption(std::span<const std::string_view> words, Arguments &arguments) {
  std::string_view name = words[0].substr(0, words[0].find('='));
  std::string_view command = kCommands[static_cast<size_t>(arguments.command)];
  const auto *option = std::ranges::find(kOptions, name, &Option::name);
  if (option == kOptions.end() || !(option->commands & bit(arguments.command)))
    misuse("'", command, "' has no option ", name, "; see 'octile ", command, " --help'");

  size_t taken = 1;
  Value value{name, ""};
  bool attached = name.size() < words[0].size();
  if (attached && option->value.empty())
    misuse(name, " takes no value");
  if (attached)
    value.text = words[0].substr(name.size() + 1);
  else if (!option->value.empty() && words.size() > 1 && !words[1].starts_with("--"))
    value.text = words[taken++];
  else if (!option->value.empty())
    misuse(name, " needs a value: ", name, " ", option->value);
  if (value.text.empty() && !option->value.empty() && name != "--schedule")
    misuse(name, " got an empty value; expected ", option->value);
  while (option->value == kSizeList && taken < words.size() &&
         continuesList(value.text, words[taken], !arguments.file.empty()))
    value.text += concat(" ", words[taken++]);
  option->apply(arguments, value);
  return taken;
}

Arguments parseArguments(std::span<const std::string_view> words) {
  Arguments arguments;
  if (words.empty())
    misuse("no command given\n\n", programHelp());
  if (asksForHelp(words[0]) || words[0] == "help") {
    arguments.help = programHelp();
    return arguments;
  }
  if (words[0] == "--version") {
    arguments.command = Command::Version;
    return arguments;
  }

  auto command = Value{"the command line", std::string(words[0])}.choice<Command>(kCommands);
  if (std::ranges::any_of(words, asksForHelp)) {
    arguments.help = commandHelp(command);
    return arguments;
  }
  arguments.command = command;
  for (size_t i = 1; i < words.size();) {
    if (words[i].starts_with('-') && words[i] != "-")
      i += parseOption(words.subspan(i), arguments);
    else if (arguments.file.empty())
      arguments.file = words[i++];
    else
      misuse("got two files, '", arguments.file, "' and '", words[i], "'; expected one spec");
  }
  if (arguments.file.empty())
    misuse("no spec given; expected 'octile ", words[0], " FILE [OPTIONS]'");
  if (const char *forced = std::getenv("OCTILE_TARGET");
      forced && *forced && arguments.target.empty())
    arguments.target = Value{"OCTILE_TARGET", forced}.target();
  return arguments;
}

} // namespace octile::cli
