// The manifest: all that a launcher knows about a compiled kernel. docs/runtime.md has its JSON.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace octile::runtime {

/// The version of the JSON format that this release writes, and the newest that it reads.
constexpr int kManifestVersion = 2;

enum class Format : uint8_t { E4M3, E5M2, BF16, F16, F32, I32, E8M0, E5M6, I64 };
enum class Access : uint8_t { Input, Output, Accumulate, Workspace };

/// Integer arithmetic on the kernel's sizes. A comparison gives 0 or 1.
struct Expr {
  enum class Kind : uint8_t {
    Constant,
    Size,
    Add,
    Sub,
    Mul,
    FloorDiv,
    CeilDiv,
    Min,
    Max,
    Less,
    LessEqual,
    Equal,
    NotEqual,
    And,
    Or
  };
  Kind kind = Kind::Constant;
  /// A constant's value, or a size's place in Manifest::sizes.
  int64_t value = 0;
  /// Two, for every other kind.
  std::vector<Expr> operands;
};

struct Size {
  std::string name;
  std::optional<int64_t> fixed;
};

/// An e5m6 row is a little-endian string of 12-bit elements, padded to a multiple of eight of them.
struct Tensor {
  std::string name;
  Format format = Format::F32;
  Access access = Access::Input;
  std::vector<Expr> shape;
  /// The contiguous axis.
  int major = 0;
  /// The address and the other strides must be multiples of this many bytes.
  int alignment = 1;
  /// A number that must divide every element of an i32 tensor.
  int64_t multiple = 1;
  /// The inputs that an output may be the same view as. A manifest that does not say allows any.
  std::optional<std::vector<std::string>> inPlace = std::nullopt;
  /// Whether it is an output of which every element is written, so that a new one need not be
  /// cleared.
  bool whole = false;
  /// Whether it is a scalar in host memory, which each launch takes as a parameter.
  bool byValue = false;
};

// The parameters of a GPU function. `tensor` counts through Manifest::tensors, and then on through
// the variant's workspace.

/// The elements `first`, `first + step` and so on, along an axis.
struct Strided {
  int axis = 0;
  int step = 1;
  int first = 0;
};

/// A 128-byte CUtensorMap, whose dimension i is the tensor's axis axes[i].
struct TensorMapParameter {
  int tensor = 0;
  std::vector<int> axes;
  std::vector<int> box;
  int swizzle = 0;
  /// The dimension along which the box is cut down to the tensor, if that is shorter.
  std::optional<int> trim = std::nullopt;
  /// The part of the tensor that the map holds, if that is not all of it.
  std::optional<Strided> strided = std::nullopt;
};
/// A 64-bit address.
struct AddressParameter {
  int tensor = 0;
};
/// A 64-bit stride, in bytes.
struct StrideParameter {
  int tensor = 0;
  int axis = 0;
};
/// A 32-bit integer.
struct ValueParameter {
  Expr value;
};
/// The 32 bits of a scalar that is passed by value.
struct ScalarParameter {
  int tensor = 0;
};
using Parameter = std::variant<TensorMapParameter, AddressParameter, StrideParameter,
                               ValueParameter, ScalarParameter>;

struct Launch {
  std::string function;
  std::vector<Parameter> parameters;
  /// The grid has min(work, waves * resident) clusters, where resident is the number that the
  /// device holds at once. No work means no launch.
  Expr work;
  int waves = 1;
  int threads = 0;
  int cluster = 1;
  int sharedBytes = 0;
  /// The CTAs that the function was compiled to fit on one SM.
  int occupancy = 1;
  /// Whether it may start while the stream's previous kernel still runs.
  bool dependent = false;
};

/// The kernel under one schedule.
struct Variant {
  /// The first variant whose condition is absent or holds is the one to run.
  std::optional<Expr> when;
  /// The schedule in source syntax, for people.
  std::string schedule;
  /// Tensors that pass between launches. They lie in one buffer, which the caller provides and
  /// need not clear.
  std::vector<Tensor> workspace;
  std::vector<Launch> launches;
};

struct Manifest {
  std::string kernel;
  std::string target = "sm_90a";
  std::string compiler;
  std::vector<Size> sizes;
  /// Inputs, then outputs, in the order of the spec.
  std::vector<Tensor> tensors;
  /// What the kernel divides whole numbers by. Each must be positive.
  std::vector<Expr> divisors;
  std::vector<Variant> variants;
};

} // namespace octile::runtime
