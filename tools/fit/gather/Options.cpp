#include "tools/fit/gather/Options.h"

#include "runtime/Error.h"
#include "tools/fit/Timings.h"

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <sstream>

#include <getopt.h>
#include <sched.h>

namespace octile::fit {

namespace {

constexpr const char *kHelp = R"(usage: octile-gather [OPTIONS]

Times drawn matmuls under many schedules, for octile-fit. It adds to its card's file as it goes.

  --budget SECONDS  when to stop (60)
  --output FOLDER   where the file lies (tools/fit/timings)
  --seed N          decides what is drawn; use a new one to add to a file (0)
  --families A,B    the families that take turns, with repeats for more weight (all)
  --listed FILE     time the shapes of this CSV file instead: family,experts,n,k,tokens
  --layers N        stop after this many layers (no limit)
  --shapes N        the token counts of each layer (8)
  --picks N         the schedules compiled for each token count (6)
  --jobs N          the threads that compile (one for each core but one)

The families are %s.
)";

constexpr option kOptions[] = {{"budget", required_argument, nullptr, 'b'},
                               {"output", required_argument, nullptr, 'o'},
                               {"seed", required_argument, nullptr, 'r'},
                               {"families", required_argument, nullptr, 'f'},
                               {"layers", required_argument, nullptr, 'l'},
                               {"shapes", required_argument, nullptr, 's'},
                               {"picks", required_argument, nullptr, 'p'},
                               {"jobs", required_argument, nullptr, 'j'},
                               {"listed", required_argument, nullptr, 'i'},
                               {"help", no_argument, nullptr, 'h'},
                               {}};

size_t parseCount(std::string_view name, std::string_view text, size_t least, size_t most) {
  size_t value = 0;
  auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end() || value < least || value > most)
    runtime::fail(OCTILE_INVALID_ARGUMENT, "--", name, " is '", text,
                  "'; expected a whole number from ", least, " to ", most);
  return value;
}

std::vector<std::vector<Shape>> groupByLayer(std::span<const Shape> shapes) {
  std::vector<std::vector<Shape>> layers;
  for (const Shape &shape : shapes) {
    auto layer = std::ranges::find_if(layers, [&](const std::vector<Shape> &known) {
      Shape other = known.front();
      other.tokens = shape.tokens;
      return other == shape;
    });
    (layer == layers.end() ? layers.emplace_back() : *layer).push_back(shape);
  }
  return layers;
}

/// In a container, std::thread::hardware_concurrency() may count the whole host's.
size_t countCores() {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

} // namespace

std::optional<GatherOptions> parseOptions(int argc, char **argv) {
  GatherOptions options;
  // One core is left to feed the GPU.
  options.jobs = std::max<size_t>(countCores(), 2) - 1;
  opterr = 0;
  for (int code = 0, which = 0; (code = getopt_long(argc, argv, ":h", kOptions, &which)) != -1;) {
    auto count = [&](size_t least, size_t most) {
      return parseCount(kOptions[which].name, optarg, least, most);
    };
    switch (code) {
    case 'b':
      options.budget = count(1, 1'000'000);
      break;
    case 'o':
      options.folder = optarg;
      break;
    case 'r':
      options.seed = count(0, UINT32_MAX);
      break;
    case 'f': {
      std::istringstream names(optarg);
      for (std::string name; std::getline(names, name, ',');)
        options.families.push_back(&findFamily(name));
      break;
    }
    case 'i':
      options.listed = groupByLayer(readShapes(optarg));
      break;
    case 'l':
      options.layers = count(1, 1'000'000);
      break;
    case 's':
      options.shapes = count(1, 64);
      break;
    case 'p':
      options.picks = count(1, 64);
      break;
    case 'j':
      options.jobs = count(1, 1024);
      break;
    case 'h':
      std::printf(kHelp, runtime::join(families(), ", ", &Family::name).c_str());
      return std::nullopt;
    case ':':
      runtime::fail(OCTILE_INVALID_ARGUMENT, argv[optind - 1], " needs a value");
    default:
      runtime::fail(OCTILE_INVALID_ARGUMENT, "unknown option '", argv[optind - 1], "'; try --help");
    }
  }
  if (optind < argc)
    runtime::fail(OCTILE_INVALID_ARGUMENT, "unexpected argument '", argv[optind], "'; try --help");
  if (options.families.empty())
    for (const Family &family : families())
      options.families.push_back(&family);
  if (!options.listed.empty())
    options.layers = std::min(options.layers, options.listed.size());
  return options;
}

} // namespace octile::fit
