// Finds NVIDIA's assembler, runs it, and reads its report.

#include "codegen/ptxas/Ptxas.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/VersionTuple.h"

#include <fcntl.h>
#include <mutex>

using namespace llvm;

namespace octile::codegen {
namespace {

/// The first release of CUDA that reads our version of PTX.
constexpr VersionTuple kOldestPtxas(12, 8);

/// A private temporary file that is removed with this object.
class Scratch {
public:
  Scratch() = default;
  Scratch(const Scratch &) = delete;
  Scratch &operator=(const Scratch &) = delete;
  ~Scratch() {
    if (!name.empty())
      std::ignore = sys::fs::remove(name);
  }

  Error create(StringRef suffix, StringRef contents = "") {
    std::error_code problem = write(suffix, contents);
    if (problem)
      return createStringError("cannot write a temporary file for ptxas: " + problem.message() +
                               "; set TMPDIR to a folder with room");
    return Error::success();
  }

  StringRef path() const { return name; }

  std::string read() const {
    auto buffer = MemoryBuffer::getFile(name);
    return buffer ? (*buffer)->getBuffer().str() : "";
  }

private:
  std::error_code write(StringRef suffix, StringRef contents) {
    // The path is absolute, so that it cannot pass for an option. LLVM's own temporary files would
    // not do: they take each % in the folder's name for a wildcard.
    SmallString<128> folder;
    sys::path::system_temp_directory(/*erasedOnReboot=*/true, folder);
    if (std::error_code problem = sys::fs::make_absolute(folder))
      return problem;
    std::string pattern = (folder + "/octile-XXXXXX" + suffix).str();
    int descriptor = mkostemps(pattern.data(), static_cast<int>(suffix.size()), O_CLOEXEC);
    if (descriptor < 0)
      return errnoAsErrorCode();
    name = pattern;

    raw_fd_ostream stream(descriptor, /*shouldClose=*/true);
    stream << contents;
    stream.close();
    std::error_code problem = stream.error();
    stream.clear_error();
    return problem;
  }

  std::string name;
};

/// Runs ptxas, the first of `arguments`, with no shell, and returns what it printed.
Expected<std::string> run(ArrayRef<StringRef> arguments) {
  Scratch log;
  if (Error error = log.create(".log"))
    return error;
  std::string problem;
  bool neverRan = false;
  int status =
      sys::ExecuteAndWait(arguments.front(), arguments, std::nullopt,
                          {StringRef(), log.path(), log.path()}, 0, 0, &problem, &neverRan);
  if (neverRan)
    return createStringError("cannot run ptxas at '" + arguments.front() + "': " + problem);
  std::string output = log.read();
  if (status == 0)
    return output;
  std::string reason = StringRef(output + problem).trim().str();
  return createStringError("'" + arguments.front() + "' failed: " +
                           (reason.empty() ? "exit status " + itostr(status) : reason));
}

/// The text between two marks, or none.
StringRef between(StringRef text, StringRef before, StringRef after) {
  return text.split(before).second.split(after).first;
}

bool isNewEnough(StringRef ptxas) {
  static std::mutex lock;
  static StringMap<bool> known;
  std::scoped_lock guard(lock);
  auto [entry, isFirst] = known.try_emplace(ptxas, false);
  if (isFirst) {
    std::string banner = expectedToOptional(run({ptxas, "--version"})).value_or("");
    VersionTuple version;
    entry->second = !version.tryParse(between(banner, "release ", ",")) && version >= kOldestPtxas;
  }
  return entry->second;
}

int64_t numberBetween(StringRef line, StringRef before, StringRef after) {
  int64_t number = 0;
  return to_integer(between(line, before, after), number, 10) ? number : 0;
}

std::optional<std::string> choiceOf(const PtxasSearch &search) {
  std::optional<std::string> name =
      search.chosen ? search.chosen : sys::Process::GetEnv("OCTILE_PTXAS");
  if (!name || name->empty())
    return name;
  // A choice that does not exist is kept, so that running it reports the mistake.
  ErrorOr<std::string> found = sys::findProgramByName(*name);
  return found ? *found : *name;
}

/// NVIDIA's wheels, then toolkits, then Triton's copy.
std::vector<std::string> assemblersAtHand(const PtxasSearch &search) {
  std::vector<std::string> paths;
  auto lookIn = [&](StringRef folders, StringRef below) {
    for (StringRef folder : split(folders, ':'))
      if (std::string path = (folder + below + "/ptxas").str();
          sys::path::is_absolute(folder) && sys::fs::can_execute(path))
        paths.push_back(path);
  };
  lookIn(search.pythonPath, "/nvidia/cu13/bin");
  lookIn(search.pythonPath, "/nvidia/cuda_nvcc/bin");
  lookIn(sys::Process::GetEnv("PATH").value_or(""), "");
  lookIn(sys::Process::GetEnv("CUDA_HOME").value_or(""), "/bin");
  lookIn("/usr/local/cuda", "/bin");
  lookIn(search.pythonPath, "/triton/backends/nvidia/bin");
  return paths;
}

} // namespace

std::string findPtxas(const PtxasSearch &search) {
  if (std::optional<std::string> choice = choiceOf(search))
    return *choice;
  std::vector<std::string> paths = assemblersAtHand(search);
  auto found = find_if(paths, isNewEnough);
  return found == paths.end() ? "" : *found;
}

std::vector<uint64_t> fingerprintPtxas(const PtxasSearch &search) {
  std::optional<std::string> choice = choiceOf(search);
  SmallSetVector<uint64_t, 4> sizes;
  for (const std::string &path : choice ? std::vector{*choice} : assemblersAtHand(search))
    if (uint64_t size = 0; !path.empty())
      sizes.insert(sys::fs::file_size(path, size) ? 0 : size);
  return {sizes.begin(), sizes.end()};
}

std::vector<FunctionReport> parseReport(StringRef log) {
  std::vector<FunctionReport> functions;
  auto named = [&](StringRef name) -> FunctionReport & {
    auto found = find_if(functions, [&](const FunctionReport &it) { return it.name == name; });
    return found != functions.end() ? *found : functions.emplace_back(FunctionReport{name.str()});
  };

  StringRef current;
  for (StringRef line : split(log, '\n')) {
    if (size_t note = line.find("(C75"); note != StringRef::npos) {
      // Notes come ahead of the functions' own sections. Most of them name their function.
      named(between(line, "function '", "'")).performanceNotes.push_back(line.substr(note).str());
    } else if (line.contains("Compiling entry function")) {
      current = between(line, "'", "'");
    } else if (line.contains("bytes spill stores")) {
      named(current).spillBytes = numberBetween(line, "stack frame, ", " ");
    } else if (line.contains(": Used ")) {
      named(current).registers = numberBetween(line, ": Used ", " ");
    }
  }
  return functions;
}

Expected<Assembly> assemble(StringRef ptxas, StringRef ptx, StringRef target) {
  Scratch input;
  Scratch output;
  if (Error error = input.create(".ptx", ptx))
    return error;
  if (Error error = output.create(".cubin"))
    return error;
  Expected<std::string> log =
      run({ptxas, ("--gpu-name=" + target).str(), "--verbose", input.path(), "-o", output.path()});
  if (!log)
    return log.takeError();
  Assembly assembly{output.read(), parseReport(*log), ptx.str()};
  if (assembly.cubin.empty())
    return createStringError("'" + ptxas + "' wrote no cubin");
  return assembly;
}

} // namespace octile::codegen
