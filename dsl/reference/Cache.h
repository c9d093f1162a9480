// Results that several tiles need, computed once between all threads.

#pragma once

#include "dsl/reference/Block.h"

#include <map>
#include <memory>
#include <mutex>

namespace octile::dsl {

template <typename Value>
class Cache {
public:
  explicit Cache(size_t capacityInBytes) : room(capacityInBytes) {}

  /// What `compute` gives for the thing that `key` names, on the ranges of `indices` in `tile`.
  /// Once the cache is full, a large value is computed again each time.
  std::shared_ptr<const Value> get(std::vector<int64_t> key, const Nodes &indices, const Tile &tile,
                                   size_t bytes, llvm::function_ref<Value()> compute) {
    // Small values are always kept, since they save the most work for the memory that they take.
    constexpr size_t kSmall = size_t{24} << 10;
    for (const Node *index : indices)
      key.push_back(tile.at(index).begin);

    auto entry = std::make_shared<Entry>();
    if (std::scoped_lock lock(mutex); entries.contains(key)) {
      entry = entries[key];
    } else if (bytes <= std::max(room, kSmall)) {
      entries[key] = entry;
      room -= std::min(room, bytes);
    }
    std::call_once(entry->once, [&] { entry->value = compute(); });
    return {entry, &entry->value};
  }

private:
  struct Entry {
    std::once_flag once;
    Value value;
  };
  std::mutex mutex;
  std::map<std::vector<int64_t>, std::shared_ptr<Entry>> entries;
  size_t room;
};

} // namespace octile::dsl
