// Moves a kernel's tensors between safetensors files, which are row-major, and its own layouts.

#pragma once

#include "tools/octile/Safetensors.h"
#include "tools/octile/Workload.h"

namespace octile::cli {

/// A file of inputs. Each method throws an Error that names the file.
class InputFile {
public:
  explicit InputFile(const std::string &path);
  InputFile(std::string name, std::string bytes);
  InputFile(const InputFile &) = delete;
  InputFile &operator=(const InputFile &) = delete;

  /// The value of each of the kernel's sizes, given the shapes in the file.
  std::vector<int64_t> sizes(const runtime::Manifest &signature) const;

  /// Copies in each tensor that the file has. An output that is added into is otherwise zero.
  void load(const Workload &workload) const;

private:
  const StoredTensor *find(const runtime::Tensor &tensor) const;

  std::string path;
  std::string contents;
  StoredTensors stored;
};

void saveOutputs(const Workload &workload, const std::string &path);

} // namespace octile::cli
