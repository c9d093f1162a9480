// A CTA's shared memory, with the history of accesses that finds races in it.

#pragma once

#include "codegen/sim/machine/Warp.h"

#include <cstddef>

namespace octile::sim {

/// The unit of TMA, of wgmma and of a swizzle.
constexpr uint32_t kChunkBytes = 16;

/// The first KiB of a CTA's shared memory is reserved by the driver.
constexpr uint32_t kSharedBase = 1024;

/// Where a chunk lands under a swizzle of 0, 32, 64 or 128 bytes. The hardware XORs bits of the
/// address itself, so the pattern does not start over at a buffer that is off its boundary.
constexpr uint32_t swizzled(uint32_t address, uint32_t swizzle) {
  return swizzle == 0 ? address : address ^ ((address >> 3) & (swizzle - kChunkBytes));
}

enum class AccessKind : uint8_t {
  Load,
  Store,
  RemoteStore,
  Copy,
  TmaLoad,
  TmaStore,
  Wgmma,
  BarrierInit
};

struct SharedAccess {
  AccessKind kind;
  /// The event after which the access is over. An asynchronous one ends long after its issue.
  Deed deed;
  /// The lanes that issue the access.
  Mask lanes;
};

/// Offsets count from the start of the CTA's window.
class SharedMemory {
public:
  SharedMemory(const Program &program, int64_t cta, unsigned rank, uint32_t bytes);

  /// The address of a buffer. Within a cluster, addresses carry the CTA's rank.
  uint32_t addressOf(const Buffer &buffer) const { return window + kSharedBase + buffer.offset; }

  /// The offset of `bytes` bytes at `address`, which must be aligned and within one buffer.
  uint32_t locate(const Warp &warp, uint32_t address, uint32_t bytes, uint32_t alignment) const;

  /// Such as "byte 64 of 'full'".
  std::string describe(uint32_t offset) const;

  /// Checks and records an access to whole chunks or to a part of one, and returns its bytes.
  const std::byte *read(const SharedAccess &access, uint32_t offset, uint32_t bytes);
  std::byte *write(const SharedAccess &access, uint32_t offset, uint32_t bytes);

  /// Writes a thread's own data. Lanes of one instruction may write the same value to one place.
  void store(const SharedAccess &access, uint32_t offset, std::span<const std::byte> value);

  /// Checks and records a wgmma's reads of the chunks at `offsets`, and copies them to `out`.
  void gather(const SharedAccess &access, std::span<const uint32_t> offsets, std::byte *out);

private:
  /// The bytes of a chunk, one bit each.
  using ByteMask = uint16_t;
  using RecordId = uint32_t;
  static constexpr RecordId kNone = 0;

  /// An access to one chunk that no later one has made irrelevant.
  struct Record {
    Deed deed;
    RecordId next = kNone;
    ByteMask bytes = 0;
    AccessKind kind = AccessKind::Load;
  };

  struct Chunk {
    RecordId writes = kNone;
    RecordId reads = kNone;
    /// The warps that have an entry in `wgmmaReads`.
    uint32_t wgmmaReaders = 0;
    ByteMask written = 0;
    bool allocated = false;
  };

  /// Wgmmas make most of the reads, so theirs are kept in a table instead of in lists.
  struct WgmmaReads {
    struct Entry {
      Time group = 0;
      Site site = 0;
    };
    const Warp *warp = nullptr;
    Agent agent = 0;
    std::vector<Entry> chunks;
  };

  template <typename Visit>
  static void forEachChunk(uint32_t offset, uint32_t bytes, Visit visit);
  template <typename Visit>
  void update(RecordId &list, Visit keep);
  void push(RecordId &list, const SharedAccess &access, ByteMask bytes);

  void checkWrites(const SharedAccess &access, uint32_t chunk, ByteMask bytes) const;
  void checkOrder(const SharedAccess &access, const Record &earlier, uint32_t offset) const;
  void checkWgmmaReads(const SharedAccess &access, uint32_t offset, uint32_t bytes);
  [[noreturn]] void fail(const SharedAccess &access, uint32_t offset, std::string_view problem,
                         std::string_view reason, const Record *earlier = nullptr) const;

  const Program &program;
  int64_t cta;
  uint32_t window;
  std::vector<std::byte> data;
  std::vector<Chunk> chunks;
  std::vector<Record> records{1};
  RecordId freeRecords = kNone;
  std::array<WgmmaReads, 32> wgmmaReads;
};

} // namespace octile::sim
