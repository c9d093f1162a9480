// Builds one thread's accesses to tensors in global memory, and the maps through which TMA sees
// them.

#pragma once

#include "lowering/dialects/sm90/Sm90.h"
#include "lowering/support/Builder.h"

namespace octile::lowering {

/// Accesses to `width` neighbours along the contiguous axis, of which the first has a subscript
/// that is a multiple of `width`.
class VectorAccess {
public:
  VectorAccess(Builder &builder, mlir::Value tensor, int64_t width);

  /// The largest width that divides `multiple`, fits one instruction, and asks for no padding of
  /// rows whose length is fixed.
  static int64_t widest(mlir::Value tensor, int64_t multiple);

  /// The stored words. Subscripts are clamped, so past a row's end they may hold its padding.
  /// Outside an axis that has a bit in `padded`, they are zeros and no memory is read.
  llvm::SmallVector<mlir::Value> load(mlir::ValueRange subscripts, unsigned padded = 0);

  /// Brings what `load` would read into the L2 cache.
  void prefetch(mlir::ValueRange subscripts);

  /// Writes `count` elements of the encoded vector `words`, from its element `first` on, or adds
  /// them atomically.
  void store(mlir::ValueRange subscripts, mlir::ValueRange words, int64_t first, int64_t count,
             bool add = false);

  /// Whether the element `offset` places on from `subscripts` lies in the tensor.
  Int contains(mlir::ValueRange subscripts, int64_t offset);

  /// The nearest subscripts that lie in the tensor.
  llvm::SmallVector<mlir::Value> clamp(mlir::ValueRange subscripts);
  Int addressOf(mlir::ValueRange subscripts);

private:
  llvm::SmallVector<mlir::Value> loadClamped(mlir::ValueRange subscripts);
  llvm::SmallVector<mlir::Value> loadBytes(Int address, int64_t bytes, int64_t unit);

  Builder &builder;
  alg::TensorOp tensor;
  int64_t width;
  int64_t bits;
};

/// One element of a tensor, as alg.load gives it.
mlir::Value loadElement(Builder &builder, mlir::Value tensor, mlir::ValueRange subscripts,
                        unsigned padded = 0);

/// What a TMA instruction needs to name a box.
struct TmaBox {
  /// `subscripts` and `box` follow the tensor's axes. Rows of `swizzle` bytes are swizzled. The
  /// host cuts the box down to the tensor along the axis `trim`.
  TmaBox(Builder &builder, mlir::Value tensor, mlir::ValueRange subscripts,
         llvm::ArrayRef<int64_t> box, int64_t swizzle, std::optional<unsigned> trim = {},
         mlir::DenseI64ArrayAttr strided = {});

  mlir::Value map;
  llvm::SmallVector<mlir::Value> coordinates;
};

} // namespace octile::lowering
