#include "tools/fit/Timings.h"

#include "runtime/Error.h"
#include "runtime/Files.h"

#include <algorithm>
#include <charconv>
#include <fstream>
#include <iomanip>
#include <sstream>

namespace octile::fit {

using runtime::concat;
using runtime::fail;
using runtime::join;

namespace {

constexpr size_t kLargestFile = size_t{1} << 30;
constexpr int64_t kLargestSize = 1 << 20;

constexpr std::string_view kCardColumns = "card,sms,bandwidth";
/// Follows those, unless the card is Hopper.
constexpr std::string_view kTargetColumn = ",target";
constexpr std::string_view kShapeColumns = "family,experts,n,k,tokens";
/// A column for each directive follows these.
constexpr std::string_view kFixedColumns = "family,experts,n,k,tokens,microseconds,spilled_bytes,";
enum Column : uint8_t { kFamily, kExperts, kN, kK, kTokens, kTime, kSpilled, kFirstDirective };

using Cells = std::vector<std::string>;

std::string quoteIfNeeded(const std::string &cell) {
  return cell.find(',') == std::string::npos ? cell : concat("\"", cell, "\"");
}

Cells splitCells(std::string_view line) {
  Cells cells(1);
  bool quoted = false;
  for (char letter : line) {
    if (letter == '"')
      quoted = !quoted;
    else if (letter == ',' && !quoted)
      cells.emplace_back();
    else
      cells.back() += letter;
  }
  return cells;
}

template <typename Number>
Number parseNumber(const std::string &cell, std::string_view column, Number least, Number most) {
  Number value = 0;
  auto [end, error] = std::from_chars(cell.data(), cell.data() + cell.size(), value);
  if (error != std::errc() || end != cell.data() + cell.size() ||
      !(value >= least && value <= most))
    fail(OCTILE_BAD_FILE, column, " is '", cell, "'; expected a number from ", least, " to ", most);
  return value;
}

int64_t parseSize(const std::string &cell, std::string_view column) {
  return parseNumber<int64_t>(cell, column, 1, kLargestSize);
}

class Reader {
public:
  explicit Reader(const std::string &text) : lines(text) {}

  std::vector<Shape> readShapes() {
    if (!nextLine() || line != kShapeColumns)
      fail(OCTILE_BAD_FILE, "expected '", kShapeColumns, "', with which a list of shapes begins");
    Cells header = splitCells(line);
    std::vector<Shape> shapes;
    while (nextLine())
      shapes.push_back(shapeOf(header, cells(header.size())));
    return shapes;
  }

  Timings readTimings() {
    nextLine();
    bool hasTarget = line == concat(kCardColumns, kTargetColumn);
    if (line != kCardColumns && !hasTarget)
      fail(OCTILE_BAD_FILE, "expected '", kCardColumns, "', with which timings begin");
    nextLine();
    Cells card = cells(hasTarget ? 4 : 3);
    Timings timings = {{card[0], parseSize(card[1], "sms"), parseSize(card[2], "bandwidth")}, {}};
    if (hasTarget)
      timings.card.target = card[3];
    if (std::ranges::count(runtime::kTargetNames, timings.card.target) == 0)
      fail(OCTILE_BAD_FILE, "target is '", timings.card.target, "'; expected ",
           join(runtime::kTargetNames, " or "));

    if (!nextLine() || !line.starts_with(kFixedColumns))
      fail(OCTILE_BAD_FILE, "expected '", kFixedColumns, "' and the directives' names");
    Cells header = splitCells(line);
    while (nextLine())
      readRow(header, timings.races);
    return timings;
  }

  size_t lineNumber = 0;

private:
  bool nextLine() {
    ++lineNumber;
    line.clear();
    return !std::getline(lines, line).fail();
  }

  Cells cells(size_t expected) const {
    Cells found = splitCells(line);
    if (found.size() != expected)
      fail(OCTILE_BAD_FILE, "expected ", expected, " cells, not ", found.size());
    return found;
  }

  static Shape shapeOf(const Cells &header, const Cells &row) {
    auto size = [&](Column column) { return parseSize(row[column], header[column]); };
    return {&findFamily(row[kFamily]), size(kExperts), size(kN), size(kK), size(kTokens)};
  }

  void readRow(const Cells &header, std::vector<Race> &races) const {
    Cells row = cells(header.size());
    Shape shape = shapeOf(header, row);
    if (races.empty() || races.back().shape != shape)
      races.push_back({shape, {}});

    Timing &timing = races.back().timings.emplace_back();
    timing.microseconds = parseNumber(row[kTime], header[kTime], 0.1, 1e7);
    timing.spilledBytes = parseNumber<int64_t>(row[kSpilled], header[kSpilled], 0, kLargestSize);
    for (size_t column = kFirstDirective; column < row.size(); ++column)
      timing.schedule[header[column]] = row[column];
  }

  std::istringstream lines;
  std::string line;
};

template <typename Result>
Result readWith(const std::filesystem::path &path, Result (Reader::*read)()) {
  Reader reader(runtime::readFile(path, kLargestFile));
  try {
    return (reader.*read)();
  } catch (const Error &error) {
    fail(OCTILE_BAD_FILE, path.string(), ":", reader.lineNumber, ": ", error.what());
  }
}

std::string printHeader(const Card &card, const Directives &schedule) {
  bool hasTarget = card.target != runtime::kHopperTarget;
  return concat(kCardColumns, hasTarget ? kTargetColumn : "", "\n", quoteIfNeeded(card.name), ",",
                card.smCount, ",", card.peakBandwidth, hasTarget ? "," + card.target : "", "\n",
                kFixedColumns, join(schedule, ",", &Directives::value_type::first), "\n");
}

void printRow(std::ostream &text, const Shape &shape, const Timing &timing) {
  text << shape.family->name << ',' << shape.experts << ',' << shape.n << ',' << shape.k << ','
       << shape.tokens << ',' << std::setprecision(5) << timing.microseconds << ','
       << timing.spilledBytes;
  for (const auto &[name, value] : timing.schedule)
    text << ',' << quoteIfNeeded(value);
  text << '\n';
}

} // namespace

std::string Card::fileName() const {
  std::string stem;
  for (unsigned char letter : name)
    stem += std::isalnum(letter) ? static_cast<char>(std::tolower(letter)) : '-';
  return stem + ".csv";
}

Directives splitDirectives(std::string_view schedule) {
  std::istringstream lines{std::string(schedule)};
  Directives directives;
  for (std::string name, rest; lines >> name && std::getline(lines >> std::ws, rest);)
    if (name != "schedule")
      directives[name] = rest;
  return directives;
}

std::string joinDirectives(const Directives &directives) {
  return join(directives, "; ", [](const auto &line) { return line.first + " " + line.second; });
}

Timings readTimings(const std::filesystem::path &path) {
  return readWith(path, &Reader::readTimings);
}

std::vector<Shape> readShapes(const std::filesystem::path &path) {
  return readWith(path, &Reader::readShapes);
}

void appendRace(const std::filesystem::path &path, const Card &card, const Race &race) {
  if (race.timings.empty())
    return;
  std::string header = printHeader(card, race.timings.front().schedule);
  std::string found(header.size(), '\0');
  bool isNew = std::ifstream(path).read(found.data(), std::ssize(found)).gcount() == 0;
  if (!isNew && found != header)
    fail(OCTILE_BAD_FILE, path.string(),
         " is of another card, or has other directives; move it away");

  std::ostringstream text(isNew ? header : "", std::ios::ate);
  for (const Timing &timing : race.timings)
    printRow(text, race.shape, timing);
  if (!(std::ofstream(path, std::ios::app) << text.str() << std::flush))
    fail(OCTILE_BAD_FILE, "cannot write ", path.string());
}

} // namespace octile::fit
