// Repeats a whole series of allocations and launches, for tensors that lie as earlier ones did.
// octile/_core/_replay.py records them.

#include "python/native/Allocator.h"
#include "python/native/BoundLaunch.h"
#include "runtime/Plan.h"

#include <algorithm>
#include <deque>
#include <memory>

namespace octile::python {
namespace {

/// A model meets few shapes at a time, but ever new ones if its batches vary in length.
constexpr size_t kMostTapes = 16;

/// Where a kernel's tensor is: a slot, and the bytes from its start. The first slots hold the
/// inputs, and each allocation takes the next.
using Place = std::pair<size_t, ptrdiff_t>;

/// What makes the slots that a launch needs first, the launch, its tensors, and the slots that no
/// later one needs.
using Step = std::tuple<std::vector<Maker>, BoundLaunch, std::vector<Place>, std::vector<size_t>>;

struct Tape {
  Inputs inputs;
  std::vector<Step> steps;
  std::vector<std::optional<size_t>> results;
  nb::object notes;
};

class Tapes {
public:
  void add(nb::handle tensors, std::vector<Step> steps, std::vector<std::optional<size_t>> results,
           nb::object notes) {
    tapes.push_front(std::make_shared<Tape>(readAll(tensors), std::move(steps), std::move(results),
                                            std::move(notes)));
    if (tapes.size() > kMostTapes)
      tapes.pop_back();
  }

  /// Gives what is in a tape's result slots and its notes, or None if there is none for such
  /// tensors.
  nb::object replay(nb::handle tensors) const {
    Inputs inputs = readAll(tensors);
    auto found =
        std::ranges::find_if(tapes, [&](const auto &tape) { return tape->inputs == inputs; });
    if (found == tapes.end())
      return nb::none();
    // Another thread may drop it during a launch.
    std::shared_ptr<const Tape> tape = *found; // NOLINT(performance-unnecessary-copy-*)

    nb::list slots;
    slots.extend(tensors);
    std::vector<std::byte *> addresses;
    addresses.reserve(inputs.size());
    for (const Input &input : inputs)
      addresses.push_back(static_cast<std::byte *>(input.view.data));
    for (const auto &[allocations, launch, places, freed] : tape->steps) {
      for (const Maker &allocate : allocations) {
        nb::object tensor = allocate();
        addresses.push_back(static_cast<std::byte *>(Argument(tensor).view.data));
        slots.append(tensor);
      }
      std::array<void *, runtime::kMaxTensors> placed;
      for (size_t i = 0; i < places.size(); ++i)
        placed.at(i) = addresses.at(places[i].first) + places[i].second;
      launch.run(placed.data());
      for (size_t slot : freed)
        slots[slot] = nb::none();
    }
    nb::list results;
    for (std::optional<size_t> slot : tape->results)
      results.append(slot ? nb::object(slots[*slot]) : nb::none());
    return nb::make_tuple(results, tape->notes);
  }

private:
  std::deque<std::shared_ptr<const Tape>> tapes;
};

} // namespace

void bindTapes(nb::module_ &module) {
  using Numbers = const std::vector<int64_t> &;
  nb::class_<Maker>(module, "Maker").def(nb::init<nb::handle, Numbers, Numbers>());
  nb::class_<Tapes>(module, "Tapes")
      .def(nb::init<>())
      .def("add", &Tapes::add, nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("replay", &Tapes::replay);
}

} // namespace octile::python
