// Checks each access to shared memory against the earlier ones that it conflicts with.

#include "codegen/sim/machine/SharedMemory.h"

#include "codegen/sim/machine/Copies.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace octile::sim {
namespace {

constexpr unsigned kRankShift = 24;
constexpr uint16_t kWholeChunk = 0xFFFF;

std::string_view verbFor(AccessKind kind) {
  constexpr std::array<std::string_view, 8> verbs = {
      "reads",
      "writes",
      "sends a remote store to",
      "starts a cp.async into",
      "starts a TMA load into",
      "starts a TMA store from",
      "starts a wgmma on",
      "initialises a barrier at",
  };
  return verbs[static_cast<size_t>(kind)];
}

bool usesAsyncProxy(AccessKind kind) {
  return kind == AccessKind::TmaLoad || kind == AccessKind::TmaStore || kind == AccessKind::Wgmma;
}

bool follows(const SharedAccess &access, const Event &event) {
  return access.deed.warp->clock.follows(access.lanes, event);
}

bool sameMoment(const Event &lhs, const Event &rhs) {
  return lhs.agent == rhs.agent && lhs.time == rhs.time;
}

} // namespace

SharedMemory::SharedMemory(const Program &program, int64_t cta, unsigned rank, uint32_t bytes)
    : program(program), cta(cta), window(rank << kRankShift), data(kSharedBase + bytes),
      chunks((data.size() + kChunkBytes - 1) / kChunkBytes) {
  for (const Buffer &buffer : program.buffers) {
    size_t end = std::min<size_t>(kSharedBase + buffer.offset + buffer.bytes, data.size());
    for (size_t at = kSharedBase + buffer.offset; at + kChunkBytes <= end; at += kChunkBytes)
      chunks[at / kChunkBytes].allocated = true;
  }
}

static const Buffer *bufferHolding(const Program &program, uint32_t offset, uint32_t bytes) {
  auto found = std::ranges::find_if(program.buffers, [&](const Buffer &buffer) {
    uint32_t begin = kSharedBase + buffer.offset;
    return offset >= begin && uint64_t{offset - begin} + bytes <= buffer.bytes;
  });
  return found == program.buffers.end() ? nullptr : &*found;
}

std::string SharedMemory::describe(uint32_t offset) const {
  if (const Buffer *buffer = bufferHolding(program, offset, 1))
    return concat("byte ", offset - kSharedBase - buffer->offset, " of '", buffer->name, "'");
  return concat("byte ", static_cast<int32_t>(offset - kSharedBase), " of shared memory");
}

uint32_t SharedMemory::locate(const Warp &warp, uint32_t address, uint32_t bytes,
                              uint32_t alignment) const {
  uint32_t offset = address - window;
  if (!bufferHolding(program, offset, bytes) || offset + bytes > data.size())
    warp.fail("out of bounds", concat("accesses ", bytes, " bytes at ", describe(offset),
                                      ", which no buffer of the launch holds"));
  if (offset % alignment != 0)
    warp.fail("misaligned access", concat("accesses ", describe(offset),
                                          ", which is not on a multiple of ", alignment, " bytes"));
  return offset;
}

void SharedMemory::fail(const SharedAccess &access, uint32_t offset, std::string_view problem,
                        std::string_view reason, const Record *earlier) const {
  const Warp &warp = *access.deed.warp;
  std::vector<Remark> notes;
  if (earlier)
    notes.push_back(earlier->deed.remark(concat(verbFor(earlier->kind), " it here")));
  warp.fail(problem,
            concat(verbFor(access.kind), " ", describe(offset),
                   warp.cta == cta ? "" : concat(" in CTA ", cta), reason),
            notes);
}

template <typename Visit>
void SharedMemory::forEachChunk(uint32_t offset, uint32_t bytes, Visit visit) {
  if (bytes < kChunkBytes)
    return visit(offset / kChunkBytes, ((1U << bytes) - 1) << offset % kChunkBytes);
  for (uint32_t chunk = offset / kChunkBytes; chunk < (offset + bytes) / kChunkBytes; ++chunk)
    visit(chunk, kWholeChunk);
}

/// Visits each record of a list, and frees those for which `keep` returns false.
template <typename Visit>
void SharedMemory::update(RecordId &list, Visit keep) {
  for (RecordId *link = &list; *link != kNone;) {
    Record &record = records[*link];
    if (keep(record)) {
      link = &record.next;
      continue;
    }
    RecordId freed = std::exchange(*link, record.next);
    record.next = std::exchange(freeRecords, freed);
  }
}

void SharedMemory::push(RecordId &list, const SharedAccess &access, ByteMask bytes) {
  if (freeRecords == kNone) {
    freeRecords = records.size();
    records.emplace_back();
  }
  RecordId id = std::exchange(freeRecords, records[freeRecords].next);
  records[id] = {access.deed, std::exchange(list, id), bytes, access.kind};
}

void SharedMemory::checkOrder(const SharedAccess &access, const Record &earlier,
                              uint32_t offset) const {
  const Event &event = earlier.deed.event;
  if (earlier.kind == AccessKind::BarrierInit)
    fail(access, offset, "race", ", which holds a barrier", &earlier);
  if (!follows(access, event))
    fail(access, offset, "race", ", and nothing orders that after another access", &earlier);
  if (!usesAsyncProxy(access.kind))
    return;
  // The thread that starts a copy need not wait for it, so the fence may fall to any other.
  if (earlier.kind == AccessKind::Copy && !follows(access, Copies::fenced(event)))
    fail(access, offset, "missing proxy fence", ", and no fence comes after the copy's end",
         &earlier);
  if (earlier.kind != AccessKind::Store)
    return;
  const Event *fence = earlier.deed.warp->proxyFenceAfter(event);
  if (!fence || !follows(access, {event.agent, fence->time, event.lanes}))
    fail(access, offset, "missing proxy fence",
         ", and no fence of the thread that wrote it comes in between", &earlier);
}

/// Checks that a read sees the last write to each of its bytes.
void SharedMemory::checkWrites(const SharedAccess &access, uint32_t chunk, ByteMask bytes) const {
  auto firstOf = [&](unsigned mask) { return chunk * kChunkBytes + std::countr_zero(mask); };
  for (RecordId id = chunks[chunk].writes; id != kNone; id = records[id].next)
    if (unsigned common = records[id].bytes & bytes)
      checkOrder(access, records[id], firstOf(common));
  if (unsigned unwritten = bytes & ~chunks[chunk].written)
    fail(access, firstOf(unwritten), "never written", ", which nothing has written before");
}

const std::byte *SharedMemory::read(const SharedAccess &access, uint32_t offset, uint32_t bytes) {
  const Event &event = access.deed.event;
  forEachChunk(offset, bytes, [&](uint32_t chunk, ByteMask mask) {
    checkWrites(access, chunk, mask);
    // Anything ordered after this read is ordered after the same agent's earlier reads, so their
    // records can go.
    update(chunks[chunk].reads, [&](Record &record) {
      if (record.deed.event.agent == event.agent && (record.bytes & ~mask) == 0)
        record.deed.event.lanes &= ~event.lanes;
      return record.deed.event.lanes != 0;
    });
    push(chunks[chunk].reads, access, mask);
  });
  return &data[offset];
}

void SharedMemory::checkWgmmaReads(const SharedAccess &access, uint32_t offset, uint32_t bytes) {
  uint32_t asked = 0;
  std::array<Time, 32> finished{};
  forEachChunk(offset, bytes, [&](uint32_t chunk, ByteMask mask) {
    for (unsigned reader : Bits{chunks[chunk].wgmmaReaders}) {
      const WgmmaReads &reads = wgmmaReads[reader];
      if ((asked & maskOf(reader)) == 0)
        finished[reader] = access.deed.warp->clock.known(access.lanes, reads.agent);
      asked |= maskOf(reader);
      if (reads.chunks[chunk].group <= finished[reader])
        continue;
      Record earlier{{{}, reads.chunks[chunk].site, reads.warp}, kNone, mask, AccessKind::Wgmma};
      fail(access, std::max(offset, chunk * kChunkBytes), "refilled under a wgmma",
           ", and nothing orders that after the wait for a wgmma that reads it", &earlier);
    }
    if (mask == kWholeChunk)
      chunks[chunk].wgmmaReaders = 0;
  });
}

std::byte *SharedMemory::write(const SharedAccess &access, uint32_t offset, uint32_t bytes) {
  checkWgmmaReads(access, offset, bytes);
  forEachChunk(offset, bytes, [&](uint32_t chunk, ByteMask mask) {
    auto supersede = [&](Record &record) {
      if (unsigned common = record.bytes & mask)
        checkOrder(access, record, chunk * kChunkBytes + std::countr_zero(common));
      record.bytes &= ~mask;
      return record.bytes != 0;
    };
    update(chunks[chunk].reads, supersede);
    update(chunks[chunk].writes, supersede);
    push(chunks[chunk].writes, access, mask);
    chunks[chunk].written |= mask;
  });
  return &data[offset];
}

void SharedMemory::store(const SharedAccess &access, uint32_t offset,
                         std::span<const std::byte> value) {
  bool repeated = false;
  forEachChunk(offset, value.size(), [&](uint32_t chunk, ByteMask mask) {
    for (RecordId id = chunks[chunk].writes; id != kNone; id = records[id].next)
      repeated |=
          records[id].bytes == mask && sameMoment(records[id].deed.event, access.deed.event);
  });
  if (!repeated || !std::ranges::equal(value, std::span(data).subspan(offset, value.size())))
    std::ranges::copy(value, write(access, offset, value.size()));
}

void SharedMemory::gather(const SharedAccess &access, std::span<const uint32_t> offsets,
                          std::byte *out) {
  const Deed &deed = access.deed;
  WgmmaReads &reads = wgmmaReads[deed.warp->index];
  if (!reads.warp)
    reads = {deed.warp, deed.event.agent, std::vector<WgmmaReads::Entry>(chunks.size())};

  // Most chunks of an operand came from one TMA load, which needs checking only once.
  Event checked;
  for (uint32_t offset : offsets) {
    uint32_t index = offset / kChunkBytes;
    if (index >= chunks.size() || !chunks[index].allocated)
      fail(access, offset, "out of bounds", ", which no buffer of the launch holds");
    Chunk &chunk = chunks[index];
    const Record &last = records[chunk.writes];
    bool loaded = last.kind == AccessKind::TmaLoad;
    // Rows past a tensor's end need not be loaded. They are NaN, so that any use of them shows.
    if (chunk.written == 0)
      std::memset(&data[offset], 0xFF, kChunkBytes);
    else if (!loaded || !sameMoment(last.deed.event, checked))
      checkWrites(access, index, kWholeChunk);
    if (loaded)
      checked = last.deed.event;
    chunk.wgmmaReaders |= maskOf(deed.warp->index);
    reads.chunks[index] = {deed.event.time, deed.site};
    std::memcpy(out, &data[offset], kChunkBytes);
    out += kChunkBytes;
  }
}

} // namespace octile::sim
