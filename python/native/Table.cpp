// Finds the launcher of a call that is like an earlier one, and may allocate its outputs.

#include "python/native/Launcher.h"
#include "runtime/Layout.h"

#include <algorithm>
#include <list>

namespace octile::python {
namespace {

/// What a launcher was made for: all about a tensor that decides which kernel is compiled.
struct Pattern {
  static bool isColumnMajor(const octile_tensor &view) {
    int rows = view.rank - 2;
    return rows >= 0 && view.shape[rows] > 1 && view.shape[rows + 1] > 1 &&
           view.strides[rows] < view.strides[rows + 1];
  }

  bool matches(const Arguments &arguments) const {
    const auto &[view, device] = arguments[place];
    if (view.format != example.view.format || view.rank != example.view.rank)
      return false;
    for (int axis = 0; axis < view.rank; ++axis)
      if (!(freeAxes >> axis & 1) && view.shape[axis] != example.view.shape[axis])
        return false;
    return device == example.device && isColumnMajor(view) == isColumnMajor(example.view);
  }

  size_t place;
  /// A bit for each axis whose extent is a run-time value.
  unsigned freeAxes;
  Argument example;
};

/// An output's contiguous axis, counted from the end, and the bytes that its rows are padded to.
using Layout = std::pair<int, int>;

/// Makes tensors of an example's type and device.
class Allocator {
public:
  Allocator(nb::handle example, Layout layout)
      : prototype(example.attr("new_empty")(0)), layout(layout) {}

  nb::object operator()(const octile_tensor &wanted) const {
    auto format = static_cast<runtime::Format>(wanted.format);
    octile_tensor view = runtime::layOut(format, runtime::shapeOf(wanted),
                                         wanted.rank + layout.first, layout.second);
    int64_t element = runtime::elementBytes(format);
    // PyTorch parses separate sizes fastest.
    if (view.rank == 2 && layout.first == -1 && view.strides[0] == view.shape[1] * element)
      return newEmpty(view.shape[0], view.shape[1]);
    nb::list shape, strides;
    for (int axis = 0; axis < view.rank; ++axis) {
      shape.append(view.shape[axis]);
      strides.append(view.strides[axis] / element);
    }
    return newStrided(shape, strides);
  }

private:
  nb::object prototype;
  nb::object newEmpty = prototype.attr("new_empty");
  nb::object newStrided = prototype.attr("new_empty_strided");
  Layout layout;
};

/// The launchers of one operation. A model has a few dozen, so they are searched in order.
class Table {
public:
  void add(nb::handle tensors, const std::vector<unsigned> &freeAxes, nb::object launcher) {
    Arguments examples = readAll(tensors);
    if (find(examples))
      return;
    Entry entry{examples.size(), {}, nb::cast<Launcher *>(launcher), std::move(launcher), {}};
    for (size_t i = 0; i < freeAxes.size(); ++i) {
      size_t place = entry.launcher->getSources().at(i).first;
      entry.patterns.push_back({place, freeAxes[i], examples.at(place)});
    }
    entries.push_back(std::move(entry));
  }

  /// Lets `call` repeat the launch that `other` has for `tensors`, which are in the kernel's order.
  /// The last of them are the outputs, one for each layout.
  void adopt(const Table &other, nb::handle tensors, const std::vector<Layout> &layouts) {
    Arguments examples = readAll(tensors);
    const Entry *found = other.find(examples);
    examples.erase(examples.end() - std::ssize(layouts), examples.end());
    if (!found || find(examples))
      return;
    Entry entry = *found;
    entry.count = examples.size();
    entry.patterns.erase(entry.patterns.end() - std::ssize(layouts), entry.patterns.end());
    for (size_t i = 0; i < layouts.size(); ++i)
      entry.outputs.emplace_back(tensors[entry.count + i], layouts[i]);
    entries.push_back(std::move(entry));
  }

  /// Gives false, having done nothing, for a call that is new or wrong, or that a tracer must see.
  bool launch(nb::handle tensors, nb::handle sizes, nb::handle prepare) const {
    auto [entry, call] = recognise(tensors, sizes);
    if (!entry)
      return false;
    if (!prepare.is_none())
      prepare();
    entry->launcher->run(call, tensors, sizes, /*mayCopy=*/true);
    return true;
  }

  /// Gives the inputs and then the new outputs, or None where `launch` would give false.
  nb::object call(nb::handle inputs) const {
    nb::tuple sizes;
    auto [entry, call] = recognise(inputs, sizes);
    if (!entry)
      return nb::none();
    size_t count = entry->count;
    nb::object tensors = nb::steal(PyTuple_New(count + entry->outputs.size()));
    auto set = [&](size_t index, nb::object tensor) {
      PyTuple_SetItem(tensors.ptr(), index, tensor.release().ptr());
    };
    for (size_t i = 0; i < count; ++i)
      set(i, inputs[i]);
    for (const Allocator &allocate : entry->outputs) {
      nb::object output = allocate(entry->launcher->describe(call, count));
      if (!isPlainTensor(output))
        return nb::none();
      entry->launcher->place(call, count, Argument(output));
      set(count++, std::move(output));
    }
    entry->launcher->run(call, tensors, sizes, /*mayCopy=*/true);
    return tensors;
  }

private:
  struct Entry {
    size_t count;
    std::vector<Pattern> patterns;
    Launcher *launcher;
    nb::object owner;
    std::vector<Allocator> outputs;
  };

  struct Match {
    const Entry *entry = nullptr;
    Launcher::Call call;
  };

  Match recognise(nb::handle tensors, nb::handle sizes) const {
    if (entries.empty())
      return {};
    for (size_t i = 0, count = nb::len(tensors); i < count; ++i)
      if (!isPlainTensor(tensors[i]))
        return {};
    try {
      Arguments arguments = readAll(tensors);
      if (const Entry *entry = find(arguments))
        return {entry, entry->launcher->bind(arguments, sizes)};
    } catch (const Error &) { // NOLINT(bugprone-empty-catch): Python says what is wrong.
    }
    return {};
  }

  const Entry *find(const Arguments &arguments) const {
    auto matches = [&](const Pattern &pattern) { return pattern.matches(arguments); };
    for (const Entry &entry : entries)
      if (entry.count == arguments.size() && std::ranges::all_of(entry.patterns, matches))
        return &entry;
    return nullptr;
  }

  /// Another thread may add one during a launch, so they must not move.
  std::list<Entry> entries;
};

} // namespace

void bindTable(nb::module_ &module) {
  nb::class_<Table>(module, "Table")
      .def(nb::init<>())
      .def("add", &Table::add)
      .def("adopt", &Table::adopt)
      .def("launch", &Table::launch, nb::arg(), nb::arg(), nb::arg().none())
      .def("call", &Table::call);
}

} // namespace octile::python
