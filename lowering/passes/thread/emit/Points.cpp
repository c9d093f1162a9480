#include "lowering/passes/thread/emit/Points.h"

#include "lowering/analysis/Rare.h"
#include "lowering/dialects/thread/Formats.h"
#include "lowering/passes/thread/emit/Memory.h"
#include "lowering/support/Expressions.h"

#include <numeric>

using namespace mlir;

namespace octile::lowering {

using tile::kColumns;
using tile::kRows;

Points::Points(Thread &thread, tile::MapOp map, ArrayRef<SmallVector<Value>> inputs)
    : thread(thread), builder(thread.builder), map(map), layout(map.getLayoutAttr()) {
  for (unsigned axis : {kRows, kColumns})
    alignment[axis] = knownMultiple(map.getOrigin(axis));
  for (tile::SweepOp sweep : map.getOps<tile::SweepOp>())
    if (std::optional<uint64_t> axis = sweep.getAxis())
      alignment[*axis] = std::gcd(std::gcd(alignment[*axis], knownMultiple(sweep.getLower())),
                                  layout.getExtent(*axis));

  for (unsigned axis : {kRows, kColumns})
    place(map.getCoordinate(axis), axis, map.getOrigin(axis));
  for (auto [argument, registers] :
       llvm::zip_equal(map.getBody()->getArguments().drop_front(2), inputs))
    for (auto [point, value] : llvm::zip_equal(all(), registers))
      set(argument, point, value);
}

void Points::place(Value coordinate, unsigned axis, Value origin) {
  Int first = builder(origin) + thread.offsetIn(layout, axis);
  for (Point point : all(grainOf(coordinate)))
    set(coordinate, point, first + point[axis]);
}

Point Points::grainOf(ValueRange values) {
  Point common = {0, 0};
  for (Value value : values) {
    auto [entry, isNew] = grains.try_emplace(value);
    for (unsigned axis : {kRows, kColumns}) {
      if (isNew)
        entry->second[axis] = variation.grain(value, map.getCoordinate(axis));
      common[axis] = std::gcd(common[axis], entry->second[axis]);
    }
  }
  for (unsigned axis : {kRows, kColumns})
    common[axis] =
        layout.alignBlock(axis, common[axis] == 0 ? 0 : std::gcd(common[axis], alignment[axis]));
  return common;
}

SmallVector<Point> Points::all(Point grain) const {
  SmallVector<Point> points;
  SmallVector<int64_t> columns = layout.getRegisterOffsets(kColumns);
  for (int64_t row : layout.getRegisterOffsets(kRows))
    for (int64_t column : columns)
      if (row % grain[kRows] == 0 && column % grain[kColumns] == 0)
        points.push_back({row, column});
  return points;
}

Points::Key Points::keyOf(Value value, Point point) {
  Point grain = grainOf(value);
  return {value.getAsOpaquePointer(), point[kRows] / grain[kRows],
          point[kColumns] / grain[kColumns]};
}

void Points::set(Value value, Point point, Value result) {
  built.insert(keyOf(value, point), result);
}

Value Points::get(Value value, Point point) {
  if (!map.getRegion().isAncestor(value.getParentRegion()))
    return value;
  Key key = keyOf(value, point);
  if (Value known = built.lookup(key))
    return known;

  Operation *op = value.getDefiningOp();
  if (auto load = dyn_cast<alg::LoadOp>(op)) {
    buildLoad(load, point);
    return built.lookup(key);
  }
  if (isRare(op) && grainOf(op->getOperand(0))[kColumns] == layout.getExtent(kColumns)) {
    buildBranch(cast<arith::SelectOp>(op), point);
    return built.lookup(key);
  }
  SmallVector<Value> operands = getAll(op->getOperands(), point);
  Operation *copy = builder.clone(*op);
  copy->setOperands(operands);
  for (auto [from, to] : llvm::zip_equal(op->getResults(), copy->getResults()))
    set(from, point, to);
  return built.lookup(key);
}

SmallVector<Value> Points::getAll(ValueRange values, Point point) {
  return llvm::map_to_vector(values, [&](Value value) { return get(value, point); });
}

Points::Vector Points::vectorOf(Value tensor, ValueRange subscripts) {
  if (subscripts.empty())
    return {};
  uint64_t major = alg::declarationOf(tensor).getMajor();
  for (unsigned axis : {kColumns, kRows}) {
    Value coordinate = map.getCoordinate(axis);
    tile::DigitAttr lowest = layout.getDigits(axis).front();
    if (lowest.getOwner() != tile::Owner::Register ||
        variation.slope(subscripts[major], coordinate) != 1)
      continue;
    int64_t multiple = std::gcd(lowest.getSize(), alignment[axis]);
    for (auto [place, subscript] : llvm::enumerate(subscripts))
      multiple = std::gcd(multiple, place == major ? knownMultiple(subscript, coordinate)
                                                   : variation.grain(subscript, coordinate));
    return {axis, VectorAccess::widest(tensor, multiple)};
  }
  return {};
}

Points::Vector Points::vectorOf(alg::LoadOp load) {
  // A loaded offset may pass the edge, and only single-element loads are clamped exactly, so such a
  // load is not vectorised.
  if (load.getSubscripts().empty() ||
      !findInSlice<alg::LoadOp>(
           load.getSubscripts()[alg::declarationOf(load.getTensor()).getMajor()])
           .empty())
    return {};
  return vectorOf(load.getTensor(), load.getSubscripts());
}

SmallVector<Value> Points::loadWords(alg::LoadOp load, Vector vector, Point first) {
  // The loaded words are cached too. A vector has no more words than points, so word i is keyed by
  // point i.
  auto keyOfWord = [&](int64_t word) {
    Key key = keyOf(load, vector.step(first, word));
    std::get<0>(key) = load.getOperation();
    return key;
  };
  SmallVector<Value> words;
  while (std::ssize(words) < vector.width && built.count(keyOfWord(std::ssize(words))) != 0)
    words.push_back(built.lookup(keyOfWord(std::ssize(words))));
  if (!words.empty())
    return words;

  SmallVector<Value> subscripts = getAll(load.getSubscripts(), first);
  Builder atLoad(load.getLoc(), builder.getInsertionBlock(), builder.getInsertionPoint());
  words = VectorAccess(atLoad, load.getTensor(), vector.width).load(subscripts, load.getPadded());
  for (auto [number, word] : llvm::enumerate(words))
    built.insert(keyOfWord(static_cast<int64_t>(number)), word);
  return words;
}

/// Keeps the back end from computing `words` any later.
static void pin(Builder &builder, SmallVector<Value> words) {
  for (Value &word : words)
    word = builder.createOrFold<arith::BitcastOp>(builder.getF32Type(), word);
  thread::PinOp::create(builder, ValueRange(words).getTypes(), words);
}

void Points::startLoads(Block *body) {
  // A load waits for those that give its position, so all of those go ahead of it.
  llvm::SmallDenseMap<Operation *, int64_t> depths;
  auto loads = llvm::to_vector(body->getOps<alg::LoadOp>());
  for (alg::LoadOp load : loads)
    for (alg::LoadOp earlier : findInSlice<alg::LoadOp>(load.getSubscripts()))
      depths[load] = std::max(depths.lookup(load), depths.lookup(earlier) + 1);
  llvm::stable_sort(loads, [&](alg::LoadOp lhs, alg::LoadOp rhs) {
    return depths.lookup(lhs) < depths.lookup(rhs);
  });
  auto followsRows = [&](Value load) {
    return variation.grain(load, map.getCoordinate(kRows)) != 0;
  };
  bool hasRows = llvm::any_of(loads, followsRows);
  // A padded load is a branch, and LLVM would sink the other loads down to their uses beyond it.
  bool branches = llvm::any_of(loads, std::mem_fn(&alg::LoadOp::getPadded));
  SmallVector<Value> loose;
  for (alg::LoadOp load : loads) {
    if (load.getPadded() != 0 && !loose.empty())
      pin(builder, std::exchange(loose, {}));
    // A value that all rows share stays in the cache. Loading it early would hold a register for
    // each point, so it is loaded when needed.
    Point grain = grainOf(load.getResult());
    if ((hasRows && !followsRows(load) && grain == Point{1, 1}) || isRare(load) ||
        llvm::any_of(sliceOf(load.getSubscripts()), llvm::IsaPred<tile::ReduceOp, tile::SweepOp>))
      continue;
    SmallVector<Value> words;
    startLoad(load, all(grain), words);
    if (branches && load.getPadded() == 0)
      loose.append(words);
  }
}

void Points::startLoad(alg::LoadOp load, ArrayRef<Point> points, SmallVectorImpl<Value> &words) {
  Vector vector = vectorOf(load);
  for (Point point : points)
    if (point[vector.axis] % vector.width == 0)
      words.append(loadWords(load, vector, point));
}

/// Builds a select for the whole row of `point`, with its first arm and that arm's loads in a
/// branch.
void Points::buildBranch(arith::SelectOp select, Point point) {
  SmallVector<Point> row = all(grainOf(select.getResult()));
  llvm::erase_if(row, [&](Point other) {
    return std::get<1>(keyOf(select, other)) != std::get<1>(keyOf(select, point));
  });
  auto along = [&](Value value) {
    return llvm::map_to_vector(row, [&](Point other) { return get(value, other); });
  };
  SmallVector<Value> kept = along(select.getFalseValue());
  auto branch =
      scf::IfOp::create(builder, ValueRange(kept).getTypes(), get(select.getCondition(), point));
  builder.fill(branch.getThenRegion(), {}, [&](ValueRange) {
    Nested nested(*this);
    auto isKept = [&](Operation *op) { return op == select.getFalseValue().getDefiningOp(); };
    SmallVector<Value> words;
    for (alg::LoadOp load : findInSlice<alg::LoadOp>(select.getTrueValue(), isKept))
      if (isRare(load) && map->isAncestor(load) && grainOf(load.getResult()) == Point{1, 1})
        startLoad(load, row, words);
    scf::YieldOp::create(builder, along(select.getTrueValue()));
  });
  builder.fill(branch.getElseRegion(), {},
               [&](ValueRange) { scf::YieldOp::create(builder, kept); });
  for (auto [other, result] : llvm::zip_equal(row, branch.getResults()))
    set(select, other, result);
}

void Points::prefetch(Block *body, int64_t tiles) {
  auto sweep = dyn_cast<tile::SweepOp>(body->getParentOp());
  if (sweep && sweep.getAxis() != kRows)
    return;
  Value row = map.getCoordinate(kRows);
  Value column = map.getCoordinate(kColumns);
  auto needsData = [&](Operation *op) {
    return isa<alg::LoadOp, tile::ReduceOp, tile::SweepOp>(op) && map->isAncestor(op);
  };
  for (alg::LoadOp load : body->getOps<alg::LoadOp>()) {
    if (variation.grain(load, row) != 1 || variation.grain(load, column) != 1 ||
        llvm::any_of(sliceOf(load.getSubscripts()), needsData))
      continue;
    Vector vector = vectorOf(load);
    for (Point point : all(vector.shape())) {
      IRMapping ahead;
      Value own = sweep ? body->getArgument(0) : row;
      Int next = builder(get(own, point)) + tiles * layout.getExtent(kRows);
      ahead.map(own, sweep ? next.min(builder(get(sweep.getUpper(), {})) - 1) : next);
      ahead.map(column, get(column, point));
      auto subscripts = llvm::map_to_vector(load.getSubscripts(), [&](Value subscript) {
        return instantiate(builder, subscript, map.getRegion(), ahead);
      });
      VectorAccess(builder, load.getTensor(), vector.width).prefetch(subscripts);
    }
  }
}

void Points::buildLoad(alg::LoadOp load, Point point) {
  Vector vector = vectorOf(load);
  Point first = vector.step(point, -(point[vector.axis] % vector.width));
  SmallVector<Value> values = thread::decode(builder, load.getTensor().getType().getFormat(),
                                             loadWords(load, vector, first), vector.width);
  for (auto [distance, value] : llvm::enumerate(values))
    set(load, vector.step(first, static_cast<int64_t>(distance)), value);
}

} // namespace octile::lowering
