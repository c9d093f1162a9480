// Stores from a thread's own registers, as many neighbours at a time as the subscripts allow.

#include "lowering/sm90/Formats.h"
#include "lowering/support/Expressions.h"
#include "lowering/threads/Memory.h"
#include "lowering/threads/Stores.h"

using namespace mlir;

namespace octile::lowering {

namespace {

class DirectStore {
public:
  DirectStore(Points &points, tile::StoreOp store)
      : points(points), builder(points.builder), store(store),
        tensor(alg::declarationOf(store.getTensor())),
        vector(points.vectorOf(tensor, store.getSubscripts())),
        access(builder, tensor, vector.width), least(tensor.getFormat() == alg::Format::E5M6 ? 2 : 1) {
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
    for (Point point : points.all(grain))
      buildVector(point, leads);
    return success();
  }

private:
  SmallVector<Value> encode(Point first, ValueRange subscripts) {
    SmallVector<Value> values;
    for (int64_t element = 0; element < vector.width; ++element)
      values.push_back(points.get(store.getValue(), vector.step(first, element)));
    if (store.getAdd())
      for (auto [value, old] : llvm::zip_equal(values, access.load(subscripts)))
        value = arith::AddFOp::create(builder, old, value);
    // A row of an odd length shares its last byte with the padding, which is given zeros.
    if (least == 2)
      for (int64_t element = 1; element < vector.width; element += 2)
        values[element] = access.contains(subscripts, element).select(values[element], builder.f32(0));
    return sm90::encode(builder, tensor.getFormat(), values);
  }

  void buildVector(Point first, Int leads) {
    SmallVector<Value> subscripts = points.getAll(store.getSubscripts(), first);
    SmallVector<Value> words = encode(first, subscripts);
    auto meetsCondition = [&](int64_t element) {
      Value condition = store.getCondition();
      return condition ? leads & points.get(condition, vector.step(first, element)) : leads;
    };
    Int whole = access.contains(subscripts, 0);
    for (int64_t element = 0; element < vector.width; element += alike)
      whole = whole & meetsCondition(element);
    auto storeWhole = [&] { access.store(subscripts, words, 0, vector.width); };
    if (vector.width == 1 || (alike == vector.width &&
                              knownMultiple(tensor.getShape()[tensor.getMajor()]) % alike == 0))
      return builder.when(whole, storeWhole);

    builder.when(whole & access.contains(subscripts, vector.width - 1), storeWhole, [&] {
      for (int64_t element = 0; element < vector.width; element += least)
        builder.when(access.contains(subscripts, element) & meetsCondition(element),
                     [&] { access.store(subscripts, words, element, least); });
    });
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
