#include "tests/unit/sim/Snippet.h"

#include "codegen/manifest/ManifestBuilder.h"
#include "codegen/sim/Simulator.h"
#include "lowering/dialects/sm89/Sm89.h"
#include "lowering/dialects/sm90/Sm90.h"
#include "runtime/Error.h"
#include "runtime/Layout.h"

#include "mlir/Parser/Parser.h"
#include "llvm/ADT/StringExtras.h"

#include <set>

using namespace mlir;

namespace octile::test {
namespace {

using runtime::concat;

constexpr StringLiteral kFileName = "snippet";

constexpr std::string_view kPrologue = R"(
  %thread = thread.special thread
  %cta = thread.special cta
  %rank = sm90.cluster_rank
  %warp = arith.divui %thread, %c32 : i32
  %first = arith.cmpi eq, %thread, %c0 : i32
  %isLoader = arith.cmpi eq, %warp, %c0 : i32
  %isRank0 = arith.cmpi eq, %rank, %c0 : i32
  %ownByte = arith.muli %thread, %c4 : i32
  %ownOffset = arith.extui %ownByte : i32 to i64
  %buffer = thread.alloc "buffer" bytes 16384 alignment 1024 offset 0
  %barrier = thread.alloc "barrier" bytes 16 alignment 16 offset 16384
  %other = thread.alloc "other" bytes 16 alignment 16 offset 16400
  scf.if %isLoader { thread.role "loader" } else { thread.role "consumer" }
)";

constexpr const char *kBarrierSetUp = R"(
  scf.if %first {{
    thread.barrier_init %barrier count {0}
    thread.barrier_init %other count {0}
    sm90.fence barrier_init
  }
  sm90.cluster_arrive
  sm90.cluster_wait
)";

/// Defines each `<prefix><number>` that the text uses.
std::string constantsOf(StringRef text, StringRef prefix) {
  std::set<int64_t> numbers;
  for (StringRef rest : llvm::drop_begin(llvm::split(text, prefix)))
    if (int64_t number = 0; !rest.consumeInteger(10, number))
      numbers.insert(number);
  std::string lines;
  for (int64_t number : numbers)
    lines += llvm::formatv("{0}{1} = arith.constant {1} : i32\n", prefix, number);
  return lines;
}

std::string wrap(const Snippet &snippet, const std::string &body) {
  std::string host;
  std::string device(kPrologue);
  SmallVector<std::string> parameters;
  SmallVector<std::string> types;
  SmallVector<std::string> arguments;
  auto pass = [&](const std::string &name, const char *type) {
    parameters.push_back("%host_" + name);
    types.push_back(type);
    arguments.push_back(concat("%", name, ": ", type));
  };
  for (const Matrix &matrix : snippet.matrices) {
    std::string type = concat(" : <", dsl::nameOf(matrix.format), ", 2>\n");
    host += llvm::formatv("%{0}_tensor = alg.tensor {1} \"{0}\" [%n{2}, %n{3}] major 1 {5} {4}"
                          "%host_{0} = thread.address %{0}_tensor alignment 16 {4}",
                          matrix.name, matrix.access, matrix.rows, matrix.columns, type,
                          StringRef(matrix.access) == "output" ? "whole" : "");
    pass(matrix.name, "i64");
    device += llvm::formatv("%{0}_own = arith.addi %{0}, %ownOffset : i64\n", matrix.name);
    if (matrix.boxRows == 0)
      continue;
    host += llvm::formatv(
        "%host_{0}_map = sm90.tensor_map %{0}_tensor axes [1, 0] box [{1}, {2}] swizzle {3} {4}",
        matrix.name, matrix.boxColumns, matrix.boxRows, matrix.swizzle, type);
    pass(matrix.name + "_map", "!sm90.map");
  }
  if (snippet.arrivals != 0)
    device += llvm::formatv(kBarrierSetUp, snippet.arrivals);
  device += body;

  host += concat("thread.launch \"snippet\" work %n", snippet.clusters);
  if (!parameters.empty())
    host += concat(" (", llvm::join(parameters, ", "), " : ", llvm::join(types, ", "), ")");
  host += concat(" attributes {threads = ", 32 * snippet.warps, ", cluster = ", snippet.cluster,
                 ", sharedBytes = 16416, occupancy = 1, waves = 1",
                 snippet.dependent ? ", dependent" : "", "}");
  return concat("alg.kernel \"snippet\" {\n", constantsOf(host, "%n"), host, " {\n^body(",
                llvm::join(arguments, ", "), "):\n", constantsOf(device, "%c"), device, "\n}\n}\n");
}

std::string describe(Location location, StringRef source) {
  auto place = dyn_cast<FileLineColLoc>(location);
  if (!place)
    return "";
  if (place.getFilename() != kFileName)
    return concat(" at ", place.getFilename().str(), ":", place.getLine());
  StringRef line = *std::next(llvm::split(source, '\n').begin(), place.getLine() - 1);
  return " at " + line.substr(place.getColumn() - 1).split(' ').first.str();
}

using Action =
    function_ref<LogicalResult(ModuleOp, const runtime::Manifest &, ArrayRef<octile_tensor>)>;

/// Parses the snippet, applies `action` to it, and returns the diagnostics.
std::string diagnose(Snippet &snippet, const std::string &body, Action action) {
  static MLIRContext context(MLIRContext::Threading::DISABLED);
  context.loadDialect<sm89::Sm89Dialect, sm90::Sm90Dialect>();
  context.printOpOnDiagnostic(false);

  std::string source = wrap(snippet, body);
  std::string report;
  ScopedDiagnosticHandler handler(&context, [&](Diagnostic &error) {
    report += concat("error", describe(error.getLocation(), source), ": ", error.str(), "\n");
    for (Diagnostic &note : error.getNotes())
      report += concat("note", describe(note.getLocation(), source), ": ", note.str(), "\n");
  });
  auto module = parseSourceString<ModuleOp>(source, &context, kFileName);
  std::optional<runtime::Manifest> manifest =
      module ? codegen::buildManifest(*module) : std::nullopt;
  if (!manifest)
    return report;

  std::vector<octile_tensor> tensors;
  for (Matrix &matrix : snippet.matrices) {
    if (matrix.access == "workspace")
      continue;
    std::array<int64_t, 2> shape = {matrix.rows, matrix.columns};
    tensors.push_back(runtime::layOut(static_cast<runtime::Format>(matrix.format), shape, 1,
                                      runtime::kTmaAlignment));
    tensors.back().data = matrix.bytes.data();
  }
  if (failed(action(*module, *manifest, tensors)) == report.empty())
    return "the status and the diagnostics disagree";
  return report;
}

} // namespace

int64_t Matrix::pitch() const {
  return runtime::roundUp(int64_t{columns} * dsl::bitWidth(format) / 8, runtime::kTmaAlignment);
}

float Matrix::at(int row, int column) const {
  size_t size = dsl::bitWidth(format) / 8;
  uint32_t bits = 0;
  std::memcpy(&bits, &bytes[row * pitch() + column * size], size);
  return dsl::decode(format, bits);
}

void Matrix::fill(const std::function<float(int, int)> &valueAt) {
  size_t size = dsl::bitWidth(format) / 8;
  for (int row = 0; row < rows; ++row) {
    for (int column = 0; column < columns; ++column) {
      uint32_t bits = dsl::encode(format, valueAt(row, column));
      std::memcpy(&bytes[row * pitch() + column * size], &bits, size);
    }
  }
}

Matrix &Snippet::add(Matrix matrix) {
  matrix.bytes.resize(matrix.rows * matrix.pitch());
  return matrices.emplace_back(std::move(matrix));
}

std::string Snippet::run(const std::string &body, uint64_t seed) {
  return diagnose(*this, body, [&](ModuleOp module, const auto &manifest, auto tensors) {
    return sim::simulate(module, manifest, tensors,
                         {.seed = seed, .progress = progress, .bankConflicts = &bankConflicts});
  });
}

std::string Snippet::checkLimits() {
  return diagnose(*this, "", [](auto &&...call) { return sim::checkLimits(call..., nullptr); });
}

} // namespace octile::test
