// The pipe dialect: which warps do what, and how they hand data on.

#ifndef OCTILE_LOWERING_PIPE_TD
#define OCTILE_LOWERING_PIPE_TD

include "lowering/dialects/tile/TileBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Pipe_Dialect : Dialect {
  let name = "pipe";
  let cppNamespace = "::octile::pipe";
  let summary = "Roles that run side by side, and the ring of stages between them";
  let description = [{
    Nobody writes a barrier at this level. Arrival counts follow from the roles that use a ring, and
    parities from the order of their ops.
  }];
  let dependentDialects = ["::octile::tile::TileDialect"];
  let useDefaultTypePrinterParser = 1;
}

def Pipe_RingType : TypeDef<Pipe_Dialect, "Ring"> {
  let mnemonic = "ring";
  let summary = "stages of shared buffers, filled and emptied in order";
}

def Pipe_StageType : TypeDef<Pipe_Dialect, "Stage"> {
  let mnemonic = "stage";
  let summary = "a consumer's hold on a full stage";
}

class Pipe_Op<string mnemonic, list<Trait> traits = []> : Op<Pipe_Dialect, mnemonic, traits>;

def Pipe_RoleOp : Pipe_Op<"role", [NoTerminator, SingleBlock, NoRegionArguments]> {
  let summary = "the program of some of a CTA's warps";
  let description = [{
    The roles of a launch take its warps in order. A `solo` role runs in one thread of its warp.
    An `early` one touches no global data, so it need not wait for the stream's previous kernel.
  }];
  let arguments = (ins StrAttr:$name, I64Attr:$warps, UnitAttr:$solo, UnitAttr:$early);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $name `warps` $warps (`solo` $solo^)? (`early` $early^)? attr-dict-with-keyword $region
  }];
}

def Pipe_RingOp : Pipe_Op<"ring"> {
  let summary = "declares a ring";
  let description = [{
    Each stage has one buffer of each type. If `sharers` is above 1, that many CTAs fill each
    other's stages, so a stage is free only when all their consumers have released it.

    ```mlir
    %ring = pipe.ring stages 4 sharers 2 [!tile.operand<128, e4m3>, !tile.operand<256, e4m3>]
    ```
  }];
  let arguments = (ins I64Attr:$stages, I64Attr:$sharers, TypeArrayAttr:$buffers, StrArrayAttr:$names);
  let results = (outs Pipe_RingType:$result);
  let assemblyFormat = "`stages` $stages `sharers` $sharers $buffers `names` $names attr-dict";
  let extraClassDeclaration = [{
    ::llvm::SmallVector<::mlir::Type> getBufferTypes() {
      return ::llvm::to_vector(getBuffers().getAsValueRange<::mlir::TypeAttr>());
    }
  }];
  let hasVerifier = 1;
}

def Pipe_ProduceOp : Pipe_Op<"produce", [NoTerminator, SingleBlock]> {
  let summary = "waits for the next stage to be free, and does this role's part of filling it";
  let description = [{
    The body takes the stage's barrier, for TMA to count on, and then its buffers. `bytes` is what
    the role's TMA copies bring to this CTA, and `trimmed` counts those of them that trimmed boxes leave out.
    With `async`, the body starts `cp.async` copies, and each thread's part is done when its copies land.
    With `relayed`, TMA brings what a `pipe.compute` reads, so it signals that and not the consumers.
  }];
  let arguments = (ins Pipe_RingType:$ring, I64Attr:$bytes, Optional<I32>:$trimmed, UnitAttr:$async,
                       UnitAttr:$relayed);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    (`async` $async^)? (`relayed` $relayed^)? $ring `bytes` $bytes (`trimmed` $trimmed^)?
    attr-dict-with-keyword $region
  }];
  let extraClassDeclaration = [{
    ::mlir::Value getBarrier() { return getBody()->getArgument(0); }
    ::mlir::ValueRange getBuffers() { return getBody()->getArguments().drop_front(); }
  }];
  let hasVerifier = 1;
}

def Pipe_RelayOp : Pipe_Op<"relay"> {
  let summary = "waits for the next stage's `cp.async` copies, and makes them visible to WGMMA";
  let description = [{
    That takes a proxy fence after the copies have landed. Their own threads do not wait for that, and
    a fence in the consumers would hold up the tensor cores. In a ring with a relay, `async` producers
    signal it, and it signals the consumers.

    ```mlir
    pipe.role "relay" warps 1 { pipe.relay %ring }
    ```
  }];
  let arguments = (ins Pipe_RingType:$ring);
  let assemblyFormat = "$ring attr-dict";
}

def Pipe_ComputeOp : Pipe_Op<"compute", [NoTerminator, SingleBlock]> {
  let summary = "a relay that first computes some of the stage's buffers from those that have landed";
  let description = [{
    The role's warps form `teams`, and team `t` takes the stages whose numbers leave the remainder
    `t`. So several k-blocks of a narrow operand are under way at once. The body takes the warp's
    place in its team, and then the stage's buffers.

    ```mlir
    pipe.role "converter" warps 4 {
      pipe.compute %ring teams 2 {
      ^bb0(%member: i32, %x: !tile.operand<16, bf16>, %a: !tile.operand<16, e4m3>):
      }
    }
    ```
  }];
  let arguments = (ins Pipe_RingType:$ring, I64Attr:$teams);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$ring `teams` $teams attr-dict-with-keyword $region";
  let extraClassDeclaration = [{
    ::mlir::Value getMember() { return getBody()->getArgument(0); }
    ::mlir::ValueRange getBuffers() { return getBody()->getArguments().drop_front(); }
  }];
  let hasVerifier = 1;
}

def Pipe_PutOp : Pipe_Op<"put", [HasParent<"ProduceOp">, SameTypeOperands]> {
  let summary = "directs a `tile.fetch` or a `tile.gather` into a buffer";
  let arguments = (ins Tile_Shared:$transfer, Tile_Shared:$buffer);
  let assemblyFormat = "$transfer `in` $buffer attr-dict `:` type($buffer)";
}

def Pipe_PrefetchOp : Pipe_Op<"prefetch"> {
  let summary = "directs a `tile.fetch` into the L2 cache alone";
  let arguments = (ins Tile_Shared:$transfer);
  let assemblyFormat = "$transfer attr-dict `:` type($transfer)";
}

def Pipe_ConsumeOp : Pipe_Op<"consume"> {
  let summary = "waits for the next stage to be full, and gives its buffers";
  let description = [{
    Operands last until the stage is released, and scales until the stage after it is. So a stage
    can go back as soon as the tensor cores are done with it, ahead of its promotion.
  }];
  let arguments = (ins Pipe_RingType:$ring);
  let results = (outs Pipe_StageType:$stage, Variadic<Tile_Shared>:$buffers);
  let assemblyFormat = "$ring attr-dict `:` type($buffers)";
  let hasVerifier = 1;
}

def Pipe_ReleaseOp : Pipe_Op<"release"> {
  let summary = "hands a stage back to the producers";
  let arguments = (ins Pipe_StageType:$stage);
  let assemblyFormat = "$stage attr-dict";
}

def Pipe_AddressOp : Pipe_Op<"address", [NoMemoryEffect]> {
  let summary = "the shared address of a stage's buffer";
  let description = "With `descriptor`, it has the form of a matrix descriptor's low word.";
  let arguments = (ins Tile_Shared:$buffer, UnitAttr:$descriptor);
  let results = (outs I32:$result);
  let assemblyFormat = "(`descriptor` $descriptor^)? $buffer attr-dict `:` type($buffer)";
}

def Pipe_BarriersOp : Pipe_Op<"barriers"> {
  let summary = "the shared address of `count` mbarriers, initialised before any role starts";
  let arguments = (ins StrAttr:$name, I64Attr:$count, I64Attr:$arrivals);
  let results = (outs I32:$result);
  let assemblyFormat = "$name `count` $count `arrivals` $arrivals attr-dict";
}

#endif // OCTILE_LOWERING_PIPE_TD
