// Finds the launcher of a call that is like an earlier one, and may allocate its outputs.

#include "python/native/Allocator.h"
#include "python/native/BoundLaunch.h"
#include "runtime/Plan.h"

#include <algorithm>
#include <list>

namespace octile::python {
namespace {

/// Quicker than `tuple[index]`, which counts references.
nb::handle item(nb::handle tuple, size_t index) { return PyTuple_GetItem(tuple.ptr(), index); }

/// Unlike `==`, this tells 1 from 1.0 and from True, of which a check may accept only one.
bool isSame(nb::handle lhs, nb::handle rhs) {
  if (lhs.is(rhs))
    return true;
  if (!lhs.type().is(rhs.type()))
    return false;
  if (!PyTuple_CheckExact(lhs.ptr()))
    return lhs.equal(rhs);
  Py_ssize_t size = PyTuple_Size(lhs.ptr());
  bool same = size == PyTuple_Size(rhs.ptr());
  for (Py_ssize_t i = 0; same && i < size; ++i)
    same = isSame(item(lhs, i), item(rhs, i));
  return same;
}

/// The tensors among a call's arguments. A subclass that has to see the call is not one.
Inputs readTensors(const nb::tuple &passed) {
  // The C library is quickest with blocks of up to 1 KB.
  constexpr size_t kUsualCount = 6;
  Inputs inputs;
  inputs.reserve(kUsualCount);
  for (size_t i = 0, count = passed.size(); i < count; ++i)
    if (nb::handle argument = item(passed, i); isPlainTensor(argument))
      inputs.emplace_back(argument);
  return inputs;
}

/// What a launcher was made for: all about a tensor that decides which kernel is compiled.
struct Pattern {
  static bool isColumnMajor(const octile_tensor &view) {
    int rows = view.rank - 2;
    return rows >= 0 && view.shape[rows] > 1 && view.shape[rows + 1] > 1 &&
           view.strides[rows] < view.strides[rows + 1];
  }

  bool matches(const Inputs &inputs) const {
    const octile_tensor &view = inputs[place].view;
    if (view.format != example.view.format || view.rank != example.view.rank)
      return false;
    for (int axis = 0; axis < view.rank; ++axis)
      if (!(freeAxes >> axis & 1) && view.shape[axis] != example.view.shape[axis])
        return false;
    return inputs[place].device == example.device &&
           isColumnMajor(view) == isColumnMajor(example.view);
  }

  size_t place;
  /// A bit for each axis whose extent is a run-time value.
  unsigned freeAxes;
  Argument example;
};

/// All about a call that its launch depends on, but for the addresses.
struct Geometry {
  bool operator==(const Geometry &other) const {
    return inputs == other.inputs && isSame(sizes, other.sizes);
  }

  Inputs inputs;
  nb::object sizes;
};

/// A new tensor, and what it looked like when it was first made.
struct Output {
  Maker make;
  Argument example;
};

/// Runs the calls of one geometry, with no shape to infer or to check.
struct Shortcut {
  /// Gives the new outputs.
  nb::object run(const Inputs &inputs, const std::vector<Source> &sources) const {
    std::array<void *, runtime::kMaxTensors> addresses;
    for (size_t i = 0; i + outputs.size() < sources.size(); ++i)
      addresses[i] = inputs[sources[i].first].view.data;
    nb::object made = nb::steal(PyTuple_New(outputs.size()));
    for (size_t i = 0; i < outputs.size(); ++i) {
      nb::object output = outputs[i].make();
      if (!isPlainTensor(output))
        return nb::none();
      Argument argument(output);
      if (!argument.liesAs(outputs[i].example))
        return nb::none();
      addresses[inputs.size() + i] = argument.view.data;
      PyTuple_SetItem(made.ptr(), i, output.release().ptr());
    }
    launch.run(addresses.data());
    return made;
  }

  Geometry geometry;
  std::vector<Output> outputs;
  BoundLaunch launch;
};

/// The calls that one launcher serves.
struct Entry {
  bool matches(const nb::tuple &others, const Inputs &inputs) const {
    auto fits = [&](const Pattern &pattern) { return pattern.matches(inputs); };
    bool same = inputs.size() == count && std::ranges::all_of(patterns, fits) &&
                others.size() == passed.size();
    for (size_t i = 0; same && i < passed.size(); ++i)
      same = passed[i] ? isSame(passed[i], item(others, i)) : isPlainTensor(item(others, i));
    return same;
  }

  /// Gives the new outputs, or None if the call is wrong.
  nb::object run(const nb::tuple &others, Geometry geometry, nb::handle prepare) {
    if (shortcut && shortcut->geometry == geometry && !isObserved()) {
      // Another thread may replace it during the launch.
      std::shared_ptr<const Shortcut> held = shortcut;
      if (!prepare.is_none())
        prepare();
      return held->run(geometry.inputs, launcher->getSources());
    }
    Launcher::Call call;
    try {
      launcher->bind(call, geometry.inputs, geometry.sizes);
    } catch (const Error &) { // Python says what is wrong.
      return nb::none();
    }
    nb::list tensors, made;
    for (size_t i = 0; i < passed.size(); ++i)
      if (!passed[i])
        tensors.append(item(others, i));
    std::vector<Output> outputs;
    for (const Allocator &allocator : allocators) {
      size_t index = count + outputs.size();
      Maker make = allocator.makerOf(launcher->describe(call, index));
      nb::object output = make();
      if (!isPlainTensor(output))
        return nb::none();
      launcher->place(call, index, outputs.emplace_back(make, Argument(output)).example);
      tensors.append(output);
      made.append(output);
    }
    if (!prepare.is_none())
      prepare();
    bool launched = launcher->run(call, tensors, geometry.sizes, /*mayCopy=*/true);
    // A shortcut costs about a call to make, so a geometry has to come twice running to get one.
    if (launched && geometry == latest)
      shortcut =
          std::make_shared<Shortcut>(geometry, std::move(outputs), BoundLaunch(*launcher, call));
    latest = std::move(geometry);
    return nb::tuple(made);
  }

  /// A call's arguments, with null for each tensor.
  std::vector<nb::object> passed;
  /// Of those tensors.
  size_t count = 0;
  std::vector<Pattern> patterns;
  std::vector<Allocator> allocators;
  Launcher *launcher = nullptr;
  nb::object owner;
  Geometry latest = {{}, nb::none()};
  std::shared_ptr<const Shortcut> shortcut;
};

/// The launchers of one operation. A model has a few dozen, so they are searched in order.
class Table {
public:
  void add(nb::handle tensors, const std::vector<unsigned> &freeAxes, const nb::object &launcher) {
    Inputs examples = readAll(tensors);
    if (find(nb::tuple(tensors), examples))
      return;
    Entry entry;
    entry.count = examples.size();
    entry.passed.resize(entry.count);
    entry.launcher = nb::cast<Launcher *>(entry.owner = launcher);
    for (size_t i = 0; i < freeAxes.size(); ++i) {
      size_t place = entry.launcher->getSources().at(i).first;
      entry.patterns.push_back({place, freeAxes[i], examples.at(place)});
    }
    entries.push_back(std::move(entry));
  }

  /// Gives false, having done nothing, for a call that is new or wrong, or that a tracer must see.
  bool launch(nb::handle tensors, nb::handle sizes, nb::handle prepare) {
    return !run(nb::tuple(tensors), nb::tuple(sizes), prepare).is_none();
  }

  /// Lets `repeat` answer a function's arguments with the launch that `other` has for `tensors`.
  /// Those are the ones among the arguments, and then a new output for each layout.
  void remember(const nb::tuple &passed, Table &other, const nb::tuple &tensors,
                const std::vector<Layout> &layouts) {
    Inputs inputs = readTensors(passed);
    const Entry *found = other.find(tensors, readAll(tensors));
    // A tensor may have stood for a flag.
    if (!found || inputs.size() + layouts.size() != tensors.size() || find(passed, inputs))
      return;
    Entry entry;
    for (nb::handle argument : passed)
      entry.passed.push_back(isPlainTensor(argument) ? nb::object() : nb::borrow(argument));
    entry.count = inputs.size();
    entry.patterns.assign(found->patterns.begin(), found->patterns.end() - std::ssize(layouts));
    for (size_t i = 0; i < layouts.size(); ++i)
      entry.allocators.emplace_back(tensors[entry.count + i], layouts[i]);
    entry.launcher = found->launcher;
    entry.owner = found->owner;
    entries.push_back(std::move(entry));
  }

  /// Gives the new outputs, or None where `launch` gives false.
  nb::object repeat(const nb::tuple &passed) { return run(passed, noSizes, nb::none()); }

private:
  nb::object run(const nb::tuple &passed, const nb::tuple &sizes, nb::handle prepare) {
    if (entries.empty())
      return nb::none();
    Inputs inputs;
    try {
      inputs = readTensors(passed);
    } catch (const Error &) { // Python says what is wrong.
      return nb::none();
    }
    Entry *entry = find(passed, inputs);
    return entry ? entry->run(passed, {std::move(inputs), sizes}, prepare) : nb::none();
  }

  Entry *find(const nb::tuple &passed, const Inputs &inputs) {
    for (Entry &entry : entries)
      if (entry.matches(passed, inputs))
        return &entry;
    return nullptr;
  }

  /// Another thread may add one during a launch, so they must not move.
  std::list<Entry> entries;
  nb::tuple noSizes;
};

} // namespace

void bindTable(nb::module_ &module) {
  nb::class_<Table>(module, "Table")
      .def(nb::init<>())
      .def("add", &Table::add)
      .def("launch", &Table::launch, nb::arg(), nb::arg(), nb::arg().none())
      .def("remember", &Table::remember)
      .def("repeat", &Table::repeat);
}

} // namespace octile::python
