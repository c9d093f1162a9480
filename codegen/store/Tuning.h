// Tuning files: the schedules that were timed and found fastest. docs/cli.md has their JSON.

#pragma once

#include "runtime/Manifest.h"

#include <map>
#include <mutex>

namespace octile::codegen {

struct TuningEntry {
  /// Such as "kernel 'dense' (K=7168, M=64, N=4096) on NVIDIA H200".
  std::string title() const;

  // What was timed.
  std::string kernel;
  std::vector<std::string> formats;
  /// They tell one size of scale blocks from another. Empty if the file does not have them.
  std::vector<std::vector<int64_t>> shapes;
  std::map<std::string, int64_t> sizes;
  /// Of indices, such as an expert's rows.
  std::map<std::string, int64_t> hints;
  /// Empty if the file does not say.
  std::string device;
  /// A file that does not say is for Hopper.
  std::string target = "sm_90a";
  int64_t smCount = 0;
  bool batchInvariant = false;

  std::string schedule;
  double microseconds = 0;
};

/// Fills in an entry's kernel, formats and shapes, from its sizes. Throws an Error.
void describeKernel(const runtime::Manifest &signature, TuningEntry &entry);

/// A file's entries, and which of them some compilation has matched. Threads may share it.
class TuningFile {
public:
  /// Throws an Error that names the path.
  explicit TuningFile(const std::string &path);

  void markMatched(const TuningEntry &entry);
  /// A line for each entry that none has.
  std::string describeUnmatched() const;

  const std::string path;
  const std::vector<TuningEntry> entries;

private:
  mutable std::mutex mutex;
  std::vector<bool> matched;
};

/// Throws an Error unless `path` is a tuning file that this release can add to, or could be made.
void requireTuningFile(const std::string &path);

/// Replaces any entry for what `entry` timed, and keeps all else in the file. Throws an Error.
void addToTuningFile(const std::string &path, const TuningEntry &entry);

} // namespace octile::codegen
