// The values of a kernel's sizes in one call, and the manifest's arithmetic on them.

#include "runtime/Sizes.h"

#include "runtime/Error.h"
#include "runtime/Layout.h"

#include <algorithm>
#include <limits>

namespace octile::runtime {

using Kind = Expr::Kind;

/// Kernels index with 32-bit integers.
constexpr int64_t kLargestSize = std::numeric_limits<int32_t>::max();

/// Empty on overflow.
static std::optional<int64_t> apply(Kind kind, int64_t lhs, int64_t rhs) {
  int64_t result = 0;
  switch (kind) {
  case Kind::Add:
    return __builtin_add_overflow(lhs, rhs, &result) ? std::nullopt : std::optional(result);
  case Kind::Sub:
    return __builtin_sub_overflow(lhs, rhs, &result) ? std::nullopt : std::optional(result);
  case Kind::Mul:
    return __builtin_mul_overflow(lhs, rhs, &result) ? std::nullopt : std::optional(result);
  case Kind::FloorDiv:
  case Kind::CeilDiv: {
    if (rhs == 0 || rhs == -1)
      return apply(Kind::Mul, lhs, rhs);
    bool inexact = lhs % rhs != 0;
    bool negative = (lhs < 0) != (rhs < 0);
    return kind == Kind::FloorDiv ? lhs / rhs - (inexact && negative)
                                  : lhs / rhs + (inexact && !negative);
  }
  case Kind::Min:
    return std::min(lhs, rhs);
  case Kind::Max:
    return std::max(lhs, rhs);
  case Kind::Less:
    return lhs < rhs;
  case Kind::LessEqual:
    return lhs <= rhs;
  case Kind::Equal:
    return lhs == rhs;
  case Kind::NotEqual:
    return lhs != rhs;
  case Kind::And:
    return lhs != 0 && rhs != 0;
  case Kind::Or:
    return lhs != 0 || rhs != 0;
  case Kind::Constant:
  case Kind::Size:
    break;
  }
  return std::nullopt;
}

static bool isLeaf(const Expr &expr) {
  return expr.kind == Kind::Constant || expr.kind == Kind::Size;
}

/// Sizes::evaluate, with no call for a leaf. Every launch evaluates dozens.
static int64_t valueOf(const Expr &expr, const Sizes &sizes) {
  if (!isLeaf(expr))
    return sizes.evaluate(expr);
  return expr.kind == Kind::Size ? sizes.values()[expr.value] : expr.value;
}

static void checkType(const Tensor &tensor, const octile_tensor &argument) {
  if (argument.format != static_cast<int32_t>(tensor.format)) {
    auto code = static_cast<size_t>(argument.format);
    fail(OCTILE_WRONG_FORMAT, "argument '", tensor.name, "' has format ",
         code < kFormatNames.size() ? concat(kFormatNames[code]) : concat(argument.format),
         "; expected ", formatName(tensor.format));
  }
  if (argument.rank != std::ssize(tensor.shape))
    fail(OCTILE_INVALID_ARGUMENT, "argument '", tensor.name, "' has rank ", argument.rank,
         "; expected ", tensor.shape.size());
  for (int64_t extent : shapeOf(argument))
    if (extent < 0 || extent > kLargestSize)
      fail(OCTILE_INVALID_ARGUMENT, "argument '", tensor.name, "' has shape ",
           printShape(shapeOf(argument)), "; expected extents from 0 to ", kLargestSize);
}

[[noreturn]] static void failCount(const Manifest &manifest, size_t count) {
  fail(OCTILE_INVALID_ARGUMENT, "kernel '", manifest.kernel, "' got ", count, " tensors; expected ",
       manifest.tensors.size(), ": ", join(manifest.tensors, ", ", &Tensor::name));
}

Sizes::Sizes(const Manifest &manifest, std::span<const octile_tensor> arguments,
             const int64_t *given)
    : manifest(manifest) {
  if (arguments.size() != manifest.tensors.size())
    failCount(manifest, arguments.size());
  if (manifest.sizes.size() > kMaxSizes)
    fail(OCTILE_INVALID_ARGUMENT, "a kernel may have at most ", kMaxSizes, " sizes");

  for (size_t i = 0; i < manifest.sizes.size(); ++i) {
    const Size &size = manifest.sizes[i];
    int64_t value = given ? given[i] : kUnknown;
    if (value < kUnknown || value > kLargestSize)
      fail(OCTILE_INVALID_ARGUMENT, "size ", size.name, " is ", value, "; expected 0 to ",
           kLargestSize);
    if (size.fixed && value != kUnknown && value != *size.fixed)
      fail(OCTILE_INVALID_ARGUMENT, "size ", size.name, " is ", value, "; the kernel was compiled",
           " for ", *size.fixed);
    known[i] = size.fixed.value_or(value);
    origin[i] = kUnknown;
  }

  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].rank == kUnknown)
      continue;
    checkType(manifest.tensors[i], arguments[i]);
    if (std::ranges::count(values(), kUnknown) == 0)
      continue;
    for (int axis = 0; axis < arguments[i].rank; ++axis)
      infer(manifest.tensors[i].shape[axis], arguments[i].shape[axis], static_cast<int>(i));
  }
  for (size_t i = 0; i < manifest.sizes.size(); ++i)
    if (known[i] == kUnknown)
      fail(OCTILE_INVALID_ARGUMENT, "no argument's shape tells size ", manifest.sizes[i].name,
           "; give its value");

  for (size_t i = 0; i < arguments.size(); ++i)
    if (arguments[i].rank != kUnknown)
      checkShape(manifest.tensors[i], arguments[i]);
}

/// Solves `expr = extent` where that has one answer: for N, 2 * N or E + 1, but not for K/128.
void Sizes::infer(const Expr &expr, int64_t extent, int argument) {
  if (expr.kind == Kind::Size && known[expr.value] == kUnknown) {
    known[expr.value] = std::clamp<int64_t>(extent, 0, kLargestSize);
    origin[expr.value] = argument;
  }
  if (expr.kind != Kind::Add && expr.kind != Kind::Mul)
    return;
  Kind inverse = expr.kind == Kind::Add ? Kind::Sub : Kind::FloorDiv;
  for (int side : {0, 1})
    if (const Expr &other = expr.operands[1 - side]; other.kind == Kind::Constant)
      infer(expr.operands[side], apply(inverse, extent, other.value).value_or(0), argument);
}

void Sizes::checkShape(const Tensor &tensor, const octile_tensor &argument) const {
  for (int axis = 0; axis < argument.rank; ++axis)
    if (argument.shape[axis] != valueOf(tensor.shape[axis], *this))
      failShape(tensor, argument, axis);
}

void Sizes::failShape(const Tensor &tensor, const octile_tensor &argument, int axis) const {
  std::string symbolic =
      join(tensor.shape, ", ", [&](const Expr &extent) { return printExpr(extent, manifest); });
  std::vector<int64_t> expected;
  for (const Expr &extent : tensor.shape)
    expected.push_back(evaluate(extent));

  std::string reasons;
  for (std::vector<const Expr *> pending = {&tensor.shape[axis]}; !pending.empty();) {
    const Expr &expr = *pending.back();
    pending.pop_back();
    for (const Expr &operand : expr.operands)
      pending.push_back(&operand);
    if (expr.kind != Kind::Size)
      continue;
    const Size &size = manifest.sizes[expr.value];
    reasons += concat(", as ", size.name, " is ", known[expr.value]);
    if (origin[expr.value] != kUnknown)
      reasons += concat(" in '", manifest.tensors[origin[expr.value]].name, "'");
    else if (size.fixed)
      reasons += " in this compiled kernel";
  }
  fail(OCTILE_INVALID_ARGUMENT, "argument '", tensor.name, "' has shape ",
       printShape(shapeOf(argument)), "; expected [", symbolic, "] = ", printShape(expected),
       reasons);
}

int64_t Sizes::evaluate(const Expr &expr) const {
  if (isLeaf(expr))
    return valueOf(expr, *this);
  std::optional<int64_t> result =
      apply(expr.kind, valueOf(expr.operands[0], *this), valueOf(expr.operands[1], *this));
  if (!result)
    fail(OCTILE_INVALID_ARGUMENT, "the sizes are too large: ", printExpr(expr, manifest),
         " overflows");
  return *result;
}

octile_tensor Sizes::describe(const Tensor &tensor, int pitch) const {
  std::array<int64_t, OCTILE_MAX_RANK> shape{};
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    shape.at(axis) = evaluate(tensor.shape[axis]);
    if (shape[axis] < 0 || shape[axis] > kLargestSize)
      fail(OCTILE_INVALID_ARGUMENT, "axis ", axis, " of '", tensor.name, "' would have ",
           shape[axis], " elements; expected 0 to ", kLargestSize);
  }
  return layOut(tensor.format, {shape.data(), tensor.shape.size()}, tensor.major,
                std::max(pitch, tensor.alignment));
}

std::string printExpr(const Expr &expr, const Manifest &manifest) {
  if (expr.kind == Kind::Constant)
    return std::to_string(expr.value);
  if (expr.kind == Kind::Size)
    return manifest.sizes[expr.value].name;
  auto operand = [&](int side) {
    std::string text = printExpr(expr.operands[side], manifest);
    return expr.operands[side].operands.empty() ? text : "(" + text + ")";
  };
  constexpr std::array kSymbols = {" + ", " - ",  " * ",  " // ", "/",     " min ", " max ",
                                   " < ", " <= ", " == ", " != ", " and ", " or "};
  return operand(0) + kSymbols[static_cast<int>(expr.kind) - static_cast<int>(Kind::Add)] +
         operand(1);
}

std::string printSizes(const Manifest &manifest, std::span<const int64_t> values) {
  std::vector<std::string> items;
  for (size_t i = 0; i < values.size(); ++i)
    items.push_back(concat(manifest.sizes[i].name, "=", values[i]));
  return join(items, ", ");
}

} // namespace octile::runtime
