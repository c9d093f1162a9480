// Converts the ops that move data: loads, stores, cp.async and TMA.

#include "codegen/nvvm/Patterns.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace octile::sm90;
using namespace octile::thread;

namespace octile::codegen {
namespace {

using Space = NVVM::NVVMMemorySpace;

Value alloc(NvvmBuilder &b, AllocOp op, AllocOp::Adaptor) {
  auto type = LLVM::LLVMPointerType::get(b.getContext(), static_cast<unsigned>(Space::Shared));
  Value memory = LLVM::AddressOfOp::create(b, type, kSharedMemory);
  Value base = LLVM::PtrToIntOp::create(b, op.getType(), memory);
  return LLVM::AddOp::create(b, base, b.i32(op.getOffsetAttr().getInt()));
}

// Global loads do not use ld.global.nc, which ptxas would be free to hoist above a grid_wait.
template <typename Op, Space space>
Values load(NvvmBuilder &b, Op op, typename Op::Adaptor in) {
  Value pointer = b.pointer(in.getAddress(), space);
  unsigned bytes = op.getBytes();
  Type type = op.getType(0);
  if (bytes < 4) {
    Value bits = LLVM::LoadOp::create(b, b.getIntegerType(8 * bytes), pointer, bytes);
    return {LLVM::ZExtOp::create(b, type, bits)};
  }
  if (bytes > 4)
    type = VectorType::get(bytes / 4, type);
  return b.split(LLVM::LoadOp::create(b, type, pointer, bytes));
}

template <typename Op, Space space>
void store(NvvmBuilder &b, Op op, typename Op::Adaptor in) {
  unsigned bytes = op.getBytes();
  Value data = b.join(in.getWords());
  if (bytes < 4)
    data = LLVM::TruncOp::create(b, b.getIntegerType(8 * bytes), data);
  LLVM::StoreOp::create(b, data, b.pointer(in.getAddress(), space), bytes);
}

void prefetch(NvvmBuilder &b, PrefetchOp, PrefetchOp::Adaptor in) {
  NVVM::PrefetchOp::create(b, b.getAttr<NVVM::PrefetchCacheLevelAttr>(NVVM::PrefetchCacheLevel::L2),
                           /*evictPriority=*/nullptr, b.pointer(in.getAddress(), Space::Global),
                           /*predicate=*/Value());
}

/// Every GPU has this instruction, but LLVM selects its intrinsic only from Hopper on.
void prefetchInline(NvvmBuilder &b, PrefetchOp, PrefetchOp::Adaptor in) {
  b.instruction("prefetch.global.L2 [$0];", "l", in.getAddress());
}

void storeMatrix(NvvmBuilder &b, StoreMatrixOp op, StoreMatrixOp::Adaptor in) {
  NVVM::StMatrixOp::create(b, b.shared(in.getAddress()), in.getWords(),
                           op.getTranspose() ? NVVM::MMALayout::col : NVVM::MMALayout::row,
                           b.getAttr<NVVM::LdStMatrixShapeAttr>(8, 8),
                           NVVM::LdStMatrixEltType::B16);
}

/// Makes FP32 `words` the next operands of an instruction, and returns their type and their text.
std::pair<std::string, std::string> appendWords(ValueRange words, Values &operands) {
  SmallVector<std::string> names;
  for (Value word : words) {
    names.push_back("$" + std::to_string(operands.size()));
    operands.push_back(word);
  }
  if (names.size() == 1)
    return {"f32", names.front()};
  return {"v" + std::to_string(names.size()) + ".f32", "{" + llvm::join(names, ", ") + "}"};
}

/// The constraints of those operands, for an instruction that writes memory.
std::string floatConstraints(ValueRange words) {
  return llvm::join(SmallVector<StringRef>(words.size(), ",f"), "") + ",~{memory}";
}

void addGlobal(NvvmBuilder &b, AddGlobalOp, AddGlobalOp::Adaptor in) {
  // Only floats have a vector form.
  if (in.getWords().front().getType().isInteger()) {
    for (auto [number, word] : llvm::enumerate(in.getWords()))
      b.instruction(llvm::formatv("red.global.add.s32 [$0+{0}], $1;", 4 * number).str(),
                    "l,r,~{memory}", {in.getAddress(), word});
    return;
  }
  Values operands = {in.getAddress()};
  auto [type, data] = appendWords(in.getWords(), operands);
  b.instruction(llvm::formatv("red.global.add.{0} [$0], {1};", type, data).str(),
                "l" + floatConstraints(in.getWords()), operands);
}

void storeRemote(NvvmBuilder &b, StoreRemoteOp, StoreRemoteOp::Adaptor in) {
  Values operands;
  for (Value address : {in.getAddress(), in.getBarrier()})
    operands.push_back(
        LLVM::PtrToIntOp::create(b, b.getI32Type(), b.remote(address, in.getRank())));

  auto [type, data] = appendWords(in.getWords(), operands);
  std::string text = llvm::formatv(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.{0} [$0], {1}, [$1];", type,
      data);
  b.instruction(text, "r,r" + floatConstraints(in.getWords()), operands);
}

void copy(NvvmBuilder &b, CopyOp op, CopyOp::Adaptor in) {
  auto cache =
      op.getBytes() == 16 ? NVVM::LoadCacheModifierKind::CG : NVVM::LoadCacheModifierKind::CA;
  NVVM::CpAsyncOp::create(b, b.shared(in.getAddress()), b.pointer(in.getSource(), Space::Global),
                          op.getBytes(), cache, in.getPresent());
}

void copyArrive(NvvmBuilder &b, CopyArriveOp, CopyArriveOp::Adaptor in) {
  NVVM::CpAsyncMBarrierArriveOp::create(b, b.shared(in.getBarrier()), /*noinc=*/true);
}

void copyWait(NvvmBuilder &b, CopyWaitOp, CopyWaitOp::Adaptor) {
  b.instruction("cp.async.wait_all;", "~{memory}", {});
}

void tmaLoad(NvvmBuilder &b, TmaLoadOp, TmaLoadOp::Adaptor in) {
  Value mask = in.getMulticast();
  if (mask)
    mask = LLVM::TruncOp::create(b, b.getI16Type(), mask);
  Value destination = b.pointer(in.getAddress(), mask ? Space::SharedCluster : Space::Shared);
  NVVM::CpAsyncBulkTensorGlobalToSharedClusterOp::create(
      b, destination, in.getMap(), in.getCoordinates(), b.shared(in.getBarrier()),
      /*im2colOffsets=*/ValueRange(), mask, /*l2CacheHint=*/Value(), NVVM::TMALoadMode::TILE,
      /*isCTAOnly=*/!mask, /*group=*/nullptr, /*predicate=*/Value());
}

void tmaStore(NvvmBuilder &b, TmaStoreOp op, TmaStoreOp::Adaptor in) {
  Value source = b.shared(in.getAddress());
  if (op.getAdd())
    NVVM::CpAsyncBulkTensorReduceOp::create(b, in.getMap(), source, NVVM::TMAReduxKind::ADD,
                                            NVVM::TMAStoreMode::TILE, in.getCoordinates(),
                                            /*l2CacheHint=*/Value());
  else
    NVVM::CpAsyncBulkTensorSharedCTAToGlobalOp::create(
        b, in.getMap(), source, in.getCoordinates(), /*l2CacheHint=*/Value(),
        NVVM::TMAStoreMode::TILE, /*predicate=*/Value());
}

void tmaWait(NvvmBuilder &b, TmaWaitOp op, TmaWaitOp::Adaptor) {
  NVVM::CpAsyncBulkWaitGroupOp::create(b, op.getPending(), /*read=*/b.getUnitAttr());
}

void tmaPrefetch(NvvmBuilder &b, TmaPrefetchOp, TmaPrefetchOp::Adaptor in) {
  // Given nvvm.prefetch, LLVM would fetch the map twice: as a parameter, and by its address.
  if (in.getCoordinates().empty())
    b.instruction("prefetch.tensormap [$0];", "l", in.getMap());
  else
    NVVM::CpAsyncBulkTensorPrefetchOp::create(b, in.getMap(), in.getCoordinates(),
                                              /*im2colOffsets=*/ValueRange(),
                                              NVVM::TMALoadMode::TILE, /*l2CacheHint=*/Value());
}

} // namespace

void addMemoryRules(Rules &rules, const lowering::Target &target) {
  rules.addAll(&load<LoadGlobalOp, Space::Global>, &load<LoadSharedOp, Space::Shared>,
               &store<StoreGlobalOp, Space::Global>, &store<StoreSharedOp, Space::Shared>);
  rules.addAll(alloc, addGlobal, storeMatrix, storeRemote, tmaLoad, tmaStore, tmaWait, tmaPrefetch);
  rules.addAll(&target == &lowering::kHopper ? prefetch : prefetchInline);
  rules.addAll(copy, copyArrive, copyWait);
  rules.rename<TmaCommitOp, NVVM::CpAsyncBulkCommitGroupOp>();
}

} // namespace octile::codegen
