// The bytecode of one GPU function: the thread level, flattened and given registers.

#pragma once

#include "dsl/kernel/Formats.h"

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace octile::sim {

/// A place in one of a warp's two register files. A narrow register holds an i32, an f32, an i1 as
/// zero or all ones, or the number of a tensor map or an accumulator. A wide one holds an i64.
using Register = uint32_t;

constexpr uint32_t kTrue = ~uint32_t{0};

/// An index into Program::instructions.
using Site = uint32_t;

enum class Opcode : uint8_t {
  // Integer arithmetic, on either register file.
  Constant,
  Copy,
  /// Copies the active lanes alone. All other arithmetic may also write the inactive ones.
  Move,
  Select,
  Add,
  Sub,
  Mul,
  MulHighSigned,
  MulHighUnsigned,
  DivSigned,
  DivUnsigned,
  RemSigned,
  RemUnsigned,
  FloorDivSigned,
  CeilDivSigned,
  CeilDivUnsigned,
  MinSigned,
  MinUnsigned,
  MaxSigned,
  MaxUnsigned,
  And,
  Or,
  Xor,
  ShiftLeft,
  ShiftRightSigned,
  ShiftRightUnsigned,
  /// `immediate` is the set of Outcomes for which a comparison holds.
  CompareSigned,
  CompareUnsigned,
  SignedToFloat,
  UnsignedToFloat,
  FloatToSigned,
  FloatToUnsigned,

  // The rest of the arithmetic.
  ExtendSigned,
  ExtendUnsigned,
  Truncate,
  AddFloat,
  SubFloat,
  MulFloat,
  DivFloat,
  Fma,
  MinNumber,
  MaxNumber,
  Minimum,
  Maximum,
  Negate,
  Abs,
  CopySign,
  Sqrt,
  Ceil,
  Floor,
  RoundEven,
  CompareFloat,
  /// The special function unit flushes subnormals if `flag` is set.
  Exp2,
  Log2,
  Reciprocal,
  Rsqrt,
  Pack,
  Unpack,

  // Control flow. A branch goes to `immediate` when it leaves no lane active.
  SaveMask,
  RestoreMask,
  /// Keeps the active lanes in which the operand holds.
  Branch,
  /// Activates the saved lanes in which the operand does not hold.
  BranchElse,
  Jump,
  CheckStep,
  Exit,

  // The rest are the ops of the same names, with their operands in the same order.
  Parameter,
  Thread,
  Cta,
  Ctas,
  Rank,
  Role,
  Alloc,
  SetRegisters,
  Elect,
  ShuffleIndex,
  ShuffleButterfly,
  ReduxSum,
  ReduxMax,
  VoteAll,
  LoadGlobal,
  StoreGlobal,
  AddGlobal,
  Assert,
  LoadShared,
  StoreShared,
  StoreMatrix,
  StoreRemote,
  SyncWarp,
  SyncThreads,
  ClusterArrive,
  ClusterWait,
  FenceAsyncProxy,
  FenceBarrierInit,
  BarrierInit,
  BarrierArrive,
  BarrierArriveRemote,
  BarrierWait,
  FlagRaise,
  FlagTake,
  GridWait,
  GridRelease,
  CopyAsync,
  CopyArrive,
  CopyWait,
  TmaLoad,
  TmaStore,
  TmaCommit,
  TmaWait,
  TmaPrefetch,
  WgmmaSeed,
  WgmmaFence,
  Wgmma,
  WgmmaCommit,
  WgmmaWait,
  WgmmaRead,
  // The sm89 ops. An mma has its operands and then its results in its list.
  LoadMatrix,
  Mma,
};

constexpr Opcode kLastIntegerOpcode = Opcode::FloatToUnsigned;
constexpr Opcode kLastArithmeticOpcode = Opcode::Unpack;

/// How two numbers can compare.
enum Outcome : uint8_t { Less = 1, Equal = 2, Greater = 4, Unordered = 8 };

struct Instruction {
  Opcode opcode = Opcode::Exit;
  /// Whether the integers that it works on are in the wide file.
  bool wide = false;
  /// The op's unit attribute, or whether its optional operand is there.
  bool flag = false;
  std::array<dsl::Format, 2> formats{};
  Register result = 0;
  std::array<Register, 4> operands{};
  /// The op's variadic operands or results, as a slice of Program::lists.
  uint32_t listBegin = 0;
  uint32_t listSize = 0;
  /// A named barrier's id, a wgmma's accumulator, or an index into one of the program's tables.
  uint32_t index = 0;
  /// A constant, a branch's target, or the op's count of bytes, threads or groups.
  int64_t immediate = 0;
};

/// A named part of shared memory.
struct Buffer {
  std::string name;
  uint32_t offset = 0;
  uint32_t bytes = 0;
};

struct Program {
  std::vector<Instruction> instructions;
  std::vector<Register> lists;
  std::vector<std::string> roles;
  std::vector<Buffer> buffers;
  /// What each assertion says when it fails.
  std::vector<std::string> messages;
  /// The columns of each set of registers that wgmmas accumulate in.
  std::vector<unsigned> accumulators;
  unsigned narrowRegisters = 0;
  unsigned wideRegisters = 0;
};

} // namespace octile::sim
