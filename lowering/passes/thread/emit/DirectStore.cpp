// Stores from a thread's own registers, as many neighbours at a time as the subscripts allow.

#include "lowering/dialects/thread/Formats.h"
#include "lowering/passes/thread/emit/Memory.h"
#include "lowering/passes/thread/emit/Stores.h"
#include "lowering/support/Expressions.h"

using namespace mlir;

namespace octile::lowering {

namespace {

class DirectStore {
public:
  DirectStore(Points &points, tile::StoreOp store)
      : points(points), builder(points.builder), store(store),
        tensor(alg::declarationOf(store.getTensor())),
        vector(points.vectorOf(tensor, store.getSubscripts())),
        access(builder, tensor, vector.width),
        least(tensor.getFormat() == alg::Format::E5M6 ? 2 : 1) {
    if (store.getCondition())
      alike = std::gcd(vector.width, points.grainOf(store.getCondition())[vector.axis]);
  }

  LogicalResult build() {
    if (alike < least) {
      InFlightDiagnostic error = emitError(store.getLoc())
                                 << "two e5m6 elements share a byte, but here the neighbours in "
                                 << quoteTensor(tensor) << " are not written together";
      error.attachNote() << "subscript its contiguous axis with a plain index that runs along the "
                            "tile's columns, and put no condition on that index";
      return error;
    }
    Point grain = points.grainOf(store->getOperands());
    Int leads = points.thread.leads(points.layout, grain);
    grain[vector.axis] *= vector.width;
    // The back end cannot move a load past a store. So all values are computed before the first
    // store, which puts their loads in flight together.
    SmallVector<Piece> pieces;
    Int allWhole = builder.i1(true);
    for (Point first : points.all(grain))
      allWhole = allWhole & pieces.emplace_back(prepare(first)).whole;

    auto storeAll = [&] {
      for (const Piece &piece : pieces)
        storeWhole(piece);
    };
    auto storeEach = [&] {
      for (const Piece &piece : pieces)
        builder.when(piece.whole, [&] { storeWhole(piece); }, [&] { storeElements(piece); });
    };
    // Away from the edges, a single branch then skips all the code that handles them.
    builder.when(leads, [&] {
      if (canBeCut() && pieces.size() > 1)
        builder.when(allWhole, storeAll, storeEach);
      else
        storeEach();
    });
    return success();
  }

private:
  /// One vector, ready to be stored.
  struct Piece {
    SmallVector<Value> subscripts;
    SmallVector<Value> words;
    /// Whether each run of `alike` elements meets the condition.
    SmallVector<Value> conditions;
    /// Whether all its elements are written.
    Int whole;
  };

  /// A staged store also comes here, for the warps that its condition cuts.
  bool isAtomic() { return store.getAdd() && !store.getStaging(); }

  /// Whether a vector may be written only in part.
  bool canBeCut() {
    return vector.width > 1 && (alike < vector.width ||
                                knownMultiple(tensor.getShape()[tensor.getMajor()]) % alike != 0);
  }

  SmallVector<Value> encode(Point first, ValueRange subscripts) {
    SmallVector<Value> values;
    for (int64_t element = 0; element < vector.width; ++element)
      values.push_back(points.get(store.getValue(), vector.step(first, element)));
    if (store.getAdd() && !isAtomic())
      for (auto [value, old] : llvm::zip_equal(values, access.load(subscripts)))
        value = arith::AddFOp::create(builder, old, value);
    // A row of an odd length shares its last byte with the padding, which is given zeros.
    if (least == 2)
      for (int64_t element = 1; element < vector.width; element += 2)
        values[element] =
            access.contains(subscripts, element).select(values[element], builder.f32(0));
    return thread::encode(builder, tensor.getFormat(), values);
  }

  Piece prepare(Point first) {
    SmallVector<Value> subscripts = points.getAll(store.getSubscripts(), first);
    Piece piece = {subscripts, encode(first, subscripts), {}, access.contains(subscripts, 0)};
    if (canBeCut())
      piece.whole = piece.whole & access.contains(subscripts, vector.width - 1);
    for (int64_t element = 0; element < vector.width; element += alike) {
      Value condition = store.getCondition();
      piece.conditions.push_back(condition ? points.get(condition, vector.step(first, element))
                                           : builder.i1(true));
      piece.whole = piece.whole & piece.conditions.back();
    }
    return piece;
  }

  void storeWhole(const Piece &piece) {
    access.store(piece.subscripts, piece.words, 0, vector.width, isAtomic());
  }

  void storeElements(const Piece &piece) {
    if (!canBeCut())
      return;
    for (int64_t element = 0; element < vector.width; element += least)
      builder.when(
          access.contains(piece.subscripts, element) & piece.conditions[element / alike],
          [&] { access.store(piece.subscripts, piece.words, element, least, isAtomic()); });
  }

  Points &points;
  Builder &builder;
  tile::StoreOp store;
  alg::TensorOp tensor;
  Points::Vector vector;
  VectorAccess access;
  /// The fewest elements that fill whole bytes.
  int64_t least;
  /// The neighbours that agree on the condition.
  int64_t alike = vector.width;
};

} // namespace

LogicalResult buildDirectStore(Points &points, tile::StoreOp store) {
  return DirectStore(points, store).build();
}

} // namespace octile::lowering
