// The ops of the tile dialect.

#ifndef OCTILE_LOWERING_TILE_TD
#define OCTILE_LOWERING_TILE_TD

include "lowering/dialects/tile/TileBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Tile_Op<string mnemonic, list<Trait> traits = []> : Op<Tile_Dialect, mnemonic, traits>;

def Tile_Scalar : AnyTypeOf<[F32, I32]>;

class Tile_Array<int count> : ConfinedAttr<DenseI64ArrayAttr, [DenseArrayCount<count>]>;

//===----------------------------------------------------------------------===//
// The grid
//===----------------------------------------------------------------------===//

def Tile_ForEachOp : Tile_Op<"for_each", [NoTerminator, SingleBlock, SameVariadicOperandSize]> {
  let summary = "runs its body once for each tile, in any order and on any CTA";
  let description = [{
    The arguments are the tile's origin: any outer indices, then rows and columns. `limits` depend
    on sizes alone and bound `upper`, so that the host can size the grid. An enclosing `scf.for`
    walks the groups, such as experts, on which the bounds depend.

    ```mlir
    tile.for_each (%c0, %c0) to (%M, %N) step [128, 256] limits (%M, %N) {
    ^bb0(%row: i32, %column: i32):
    }
    ```
  }];
  let arguments = (ins Variadic<I32>:$lower, Variadic<I32>:$upper, Variadic<I32>:$limits,
                       DenseI64ArrayAttr:$steps);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    ` ` `(` $lower `)` `to` ` ` `(` $upper `)` `step` $steps `limits` ` ` `(` $limits `)`
    attr-dict-with-keyword $region
  }];
  let extraClassDeclaration = [{
    /// The place among the arguments of the rows (0) or the columns (1).
    unsigned getPosition(unsigned axis) { return getSteps().size() - 2 + axis; }
  }];
  let hasVerifier = 1;
}

def Tile_WorkerOp : Tile_Op<"worker", [MemoryEffects<[MemWrite]>]> {
  let summary = "this cluster's number, and how many there are; more than `work` would be idle";
  let arguments = (ins I32:$work);
  let results = (outs I32:$number, I32:$count);
  let assemblyFormat = "`of` $work attr-dict";
}

def Tile_GroupTableOp : Tile_Op<"group_table", [SingleBlock, MemoryEffects<[MemWrite]>]> {
  let summary = "numbers the tiles of all groups in one sequence, and gives their total";
  let description = [{
    The body takes a group, such as an expert, and counts its tiles.

    ```mlir
    %table, %total = tile.group_table of %E {
    ^bb0(%e: i32):
      %end = alg.load %rows[%e] : <i32, 1> -> i32
      %tiles = arith.ceildivsi %end, %c64 : i32
      tile.count %tiles
    }
    ```
  }];
  let arguments = (ins I32:$groups);
  let results = (outs Tile_TableType:$table, I32:$total);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "`of` $groups attr-dict-with-keyword $region";
  let hasVerifier = 1;
}

def Tile_CountOp : Tile_Op<"count", [Pure, Terminator, HasParent<"GroupTableOp">]> {
  let summary = "gives a group's number of tiles, which is not negative";
  let arguments = (ins I32:$tiles);
  let assemblyFormat = "$tiles attr-dict";
}

def Tile_FindGroupOp : Tile_Op<"find_group", [NoMemoryEffect]> {
  let summary = "the group of a tile whose number is below the total, and its number in that group";
  let description = [{
    ```mlir
    %group, %place = tile.find_group %tile in %table
    ```
  }];
  let arguments = (ins I32:$tile, Tile_TableType:$table);
  let results = (outs I32:$group, I32:$place);
  let assemblyFormat = "$tile `in` $table attr-dict";
}

def Tile_RankOp : Tile_Op<"rank", [Pure]> {
  let summary = "this CTA's place in its cluster";
  let results = (outs I32:$result);
  let assemblyFormat = "attr-dict";
}

def Tile_ConsumerOp : Tile_Op<"consumer", [NoMemoryEffect]> {
  let summary = "this warpgroup's place among the consumers, each of which has 64 rows";
  let results = (outs I32:$result);
  let assemblyFormat = "attr-dict";
}

def Tile_WantedOp : Tile_Op<"wanted"> {
  let summary = "says whether the rest of the block can store anything from this consumer's rows";
  let arguments = (ins I1:$condition);
  let assemblyFormat = "$condition attr-dict";
}

//===----------------------------------------------------------------------===//
// From global to shared memory
//===----------------------------------------------------------------------===//

def Tile_FetchOp : Tile_Op<"fetch", [AttrSizedOperandSegments]> {
  let summary = "a box of a tensor, copied to shared memory";
  let description = [{
    The box starts at `subscripts` and spans `box` along each axis. It is zero outside the tensor,
    except that a subscript is clamped where the box is one element thick. With `multicast`, every
    CTA of the cluster wants the same box, and each copies a share of it to all. An operand that is
    longer than the box takes its last rows from another place, the row `tail`. With `trimmable`, the box
    starts at a row that is not negative, and its rows past the tensor's end may hold anything. So may
    those from `end` on. `strided` is as for `alg.load`.

    ```mlir
    %a = tile.fetch %tensor[%row, %k] box [128, 128] : <e4m3, 2> -> !tile.operand<128, e4m3>
    ```
  }];
  let arguments = (ins Alg_TensorType:$tensor, Variadic<I32>:$subscripts, DenseI64ArrayAttr:$box,
                       Optional<I32>:$tail, Optional<I32>:$end, UnitAttr:$multicast,
                       UnitAttr:$trimmable, OptionalAttr<DenseI64ArrayAttr>:$strided);
  let results = (outs Tile_Shared:$result);
  let assemblyFormat = [{
    $tensor `[` $subscripts `]` `box` $box (`tail` $tail^)? (`multicast` $multicast^)?
    (`trimmable` $trimmable^)? (`end` $end^)? (`strided` $strided^)? attr-dict
    `:` type($tensor) `->` type($result)
  }];
  let extraClassDeclaration = [{
    /// The axis of the tensor along which an operand's rows lie.
    unsigned getRowAxis();
  }];
  let hasVerifier = 1;
}

def Tile_PreloadOp : Tile_Op<"preload"> {
  let summary = "brings a box of a tensor into the L2 cache, if the condition holds";
  let arguments = (ins I1:$condition, Alg_TensorType:$tensor, Variadic<I32>:$subscripts,
                       DenseI64ArrayAttr:$box);
  let assemblyFormat = "$tensor `[` $subscripts `]` `box` $box `if` $condition attr-dict `:` type($tensor)";
}

def Tile_GatherOp : Tile_Op<"gather", [SingleBlock]> {
  let summary = "one k-block of a scale or an operand, which threads build entry by entry";
  let description = [{
    For a scale, the body takes the summed index, the row and the column of an entry's first point.
    For an operand, it takes the summed index and the operand's own row.

    An `async` body only copies: it yields a load, or selects between a load and zero. An operand
    must be of that kind, with its load contiguous along the sum from a multiple of 16 bytes. Like a
    fetch, it is zero outside that axis of the tensor.

    ```mlir
    %x = tile.gather async [%k, %row] : !tile.operand<128, e4m3> {
    ^bb0(%element: i32, %m: i32):
      %t = alg.load %token[%m] : <i32, 1> -> i32
      %value = alg.load %a[%t, %element] : <e4m3, 2> -> f32
      tile.yield %value
    }
    ```
  }];
  let arguments = (ins Variadic<I32>:$origin, UnitAttr:$async);
  let results = (outs Tile_Shared:$result);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    (`async` $async^)? ` ` `[` $origin `]` `:` type($result) attr-dict-with-keyword $region
  }];
  let extraClassDeclaration = [{
    /// Null for an operand.
    ScalesType getScalesType() { return ::mlir::dyn_cast<ScalesType>(getType()); }
    ::mlir::Value getValue() { return getBody()->getTerminator()->getOperand(0); }
    /// The load of a body that only copies, or else null.
    ::octile::alg::LoadOp getSource();
    /// Where such a body gives its load rather than zero. Null if it always does.
    ::mlir::Value getCondition();
  }];
  let hasVerifier = 1;
}

def Tile_YieldOp : Tile_Op<"yield", [Pure, Terminator, ParentOneOf<["GatherOp", "SweepOp"]>]> {
  let summary = "gives a region's value at one point";
  let arguments = (ins Optional<Tile_Scalar>:$value);
  let assemblyFormat = "($value^ `` custom<TypeUnlessF32>(type($value)))? attr-dict";
}

def Tile_BufferOp : Tile_Op<"buffer"> {
  let summary = "one k-block of an operand or a scale, which maps then compute and write";
  let description = [{
    Such a map takes fetched boxes as its inputs. Its rows are those of the buffers, and its columns
    are the elements of the k-block. A loop takes it over the rows, a slab at a time.

    ```mlir
    %x = tile.fetch %tensor[%row, %k] box [16, 128] : <bf16, 2> -> !tile.operand<16, bf16>
    %a = tile.buffer : !tile.operand<16, e4m3>
    scf.for %slab = %c0 to %c16 step %c8 : i32 {
      tile.map [%slab, %c0] shape [8, 128] vectors [1, 8] blocks [1, 1]
          (%x : !tile.operand<16, bf16>) {
      ^bb0(%m: i32, %element: i32, %value: f32):
        tile.write %value to %a : !tile.operand<16, e4m3>
      }
    }
    ```
  }];
  let results = (outs Tile_Shared:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

def Tile_WriteOp : Tile_Op<"write", [HasParent<"MapOp">]> {
  let summary = "puts a value at this point's place in a buffer, rounded to the buffer's format";
  let description = "The points that share an entry of a scale must agree on its value.";
  let arguments = (ins F32:$value, Tile_Shared:$buffer);
  let assemblyFormat = "$value `to` $buffer attr-dict `:` type($buffer)";
  let hasVerifier = 1;
}

def Tile_MaskOp : Tile_Op<"mask"> {
  let summary = "zeroes what lies outside the elements from `begin` to `end` of a k-block";
  let arguments = (ins Variadic<Tile_OperandType>:$buffers, I32:$begin, I32:$end);
  let assemblyFormat = "$buffers `keep` $begin `to` $end attr-dict `:` type($buffers)";
}

//===----------------------------------------------------------------------===//
// The tensor cores
//===----------------------------------------------------------------------===//

def Tile_ZeroOp : Tile_Op<"zero", [NoMemoryEffect]> {
  let summary = "a fragment of zeros";
  let results = (outs Tile_FragmentType:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

def Tile_MmaOp : Tile_Op<"mma", [AllTypesMatch<["accumulator", "result"]>]> {
  let summary = "adds one k-block of a scaled product to an accumulator";
  let description = [{
    `offset` is the fragment's place in the tile. It picks the rows of `lhs`, the rows of `rhs` and
    the entries of the scales. `fine` marks each scale that the spec lets change from one row or
    column to the next; the order of the multiplications follows it, not the schedule.
  }];
  let arguments = (ins Tile_FragmentType:$accumulator, Tile_OperandType:$lhs, Tile_OperandType:$rhs,
                       Variadic<Tile_ScalesType>:$scales, Tile_Array<2>:$offset,
                       DenseBoolArrayAttr:$fine);
  let results = (outs Tile_FragmentType:$result);
  let assemblyFormat = [{
    $accumulator `,` $lhs `,` $rhs `at` $offset (`scales` `(` $scales^ `:` type($scales) `)`)?
    `fine` $fine attr-dict `:` type($result) `,` type($lhs) `,` type($rhs)
  }];
  let hasVerifier = 1;
}

def Tile_IssueOp : Tile_Op<"issue"> {
  let summary = "starts an unscaled product over `depth` elements of a k-block";
  let description = [{
    `offset` is a summed element, a row and a column. The product is added to `accumulator`, or
    with none it overwrites the partial numbered `slot`.
  }];
  let arguments = (ins Tile_OperandType:$lhs, Tile_OperandType:$rhs,
                       Optional<Tile_FragmentType>:$accumulator, Tile_Array<3>:$offset,
                       I64Attr:$depth, DefaultValuedAttr<I64Attr, "0">:$slot);
  let results = (outs Tile_PendingType:$result);
  let assemblyFormat = [{
    $lhs `,` $rhs `at` $offset `depth` $depth (`slot` $slot^)?
    (`into` $accumulator^ `:` type($accumulator))? attr-dict
    `:` type($lhs) `,` type($rhs) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Tile_WaitOp : Tile_Op<"wait"> {
  let summary = "the product, once the tensor cores have finished it";
  let arguments = (ins Tile_PendingType:$pending);
  let results = (outs Tile_FragmentType:$result);
  let assemblyFormat = "$pending attr-dict `:` type($pending) `->` type($result)";
  let hasVerifier = 1;
}

def Tile_ReadOp : Tile_Op<"read"> {
  let summary = "a scale at each point of a fragment";
  let arguments = (ins Tile_ScalesType:$scales, Tile_Array<3>:$offset);
  let results = (outs Tile_FragmentType:$result);
  let assemblyFormat = "$scales `at` $offset attr-dict `:` type($scales) `->` type($result)";
}

def Tile_MultiplyOp : Tile_Op<"multiply", [SameOperandsAndResultType]> {
  let summary = "the product of two scales, taken once for all the points that share both";
  let arguments = (ins Tile_FragmentType:$lhs, Tile_FragmentType:$rhs);
  let results = (outs Tile_FragmentType:$result);
  let assemblyFormat = "$lhs `,` $rhs attr-dict `:` type($result)";
}

def Tile_SliceOp : Tile_Op<"slice"> {
  let summary = "some of a fragment's columns, from `first` on";
  let arguments = (ins Tile_FragmentType:$source, I64Attr:$first);
  let results = (outs Tile_FragmentType:$result);
  let assemblyFormat = "$source `from` $first attr-dict `:` type($source) `->` type($result)";
  let hasVerifier = 1;
}

def Tile_PromoteOp : Tile_Op<"promote", [SameOperandsAndResultType]> {
  let summary = "accumulator + partial * factors, from left to right, the last step fused";
  let arguments = (ins Tile_FragmentType:$accumulator, Tile_FragmentType:$partial,
                       Variadic<Tile_FragmentType>:$factors);
  let results = (outs Tile_FragmentType:$result);
  let assemblyFormat = "$accumulator `,` $partial (`by` $factors^)? attr-dict `:` type($result)";
}

def Tile_CombineOp : Tile_Op<"combine"> {
  let summary = "adds up the fragments of a cluster's CTAs, in a fixed order";
  let description = [{
    The rows of warp `w` are summed in CTA `w % owners`, and only there is `owned` true.
  }];
  let arguments = (ins Variadic<Tile_FragmentType>:$parts, I64Attr:$owners);
  let results = (outs I1:$owned, Variadic<Tile_FragmentType>:$sums);
  let assemblyFormat = "$parts `owners` $owners attr-dict `:` type($parts) `->` type($sums)";
  let hasVerifier = 1;
}

def Tile_DepositOp : Tile_Op<"deposit"> {
  let summary = "leaves fragments for another CTA, in a row of a workspace tensor";
  let description = "A launch deposits in a slot at most once, and must then collect from it once.";
  let arguments = (ins Variadic<Tile_FragmentType>:$parts, Alg_TensorType:$workspace, I32:$slot);
  let assemblyFormat = [{
    $parts `in` $workspace `[` $slot `]` attr-dict `:` type($parts) `in` type($workspace)
  }];
  let hasVerifier = 1;
}

def Tile_CollectOp : Tile_Op<"collect"> {
  let summary = "waits for a deposit by a CTA with a lower number, and adds it to `parts`";
  let arguments = (ins Variadic<Tile_FragmentType>:$parts, Alg_TensorType:$workspace, I32:$slot);
  let results = (outs Variadic<Tile_FragmentType>:$sums);
  let assemblyFormat = [{
    $parts `from` $workspace `[` $slot `]` attr-dict
    `:` type($parts) `from` type($workspace) `->` type($sums)
  }];
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Work on each point
//===----------------------------------------------------------------------===//

def Tile_MapOp : Tile_Op<"map", [NoTerminator, SingleBlock]> {
  let summary = "runs scalar code at each point of a tile";
  let description = [{
    The body takes the point's row and column, and its element of each input. It holds `arith`,
    `math`, `alg.load`, `tile.reduce`, `tile.sweep` and `tile.store`. Its layout should give
    `vectors` neighbours to one thread, and must end a digit where `blocks` end. The inputs are
    fragments, or else the boxes from which it fills a `tile.buffer`.

    ```mlir
    tile.map [%row, %column] shape [128, 128] vectors [1, 8] blocks [1, 1]
        (%sum : !tile.fragment<128, 128>) {
    ^bb0(%m: i32, %n: i32, %value: f32):
      tile.store %value, %d[%m, %n] : f32, <bf16, 2>
    }
    ```
  }];
  let arguments = (ins I32:$row, I32:$column,
                       Variadic<AnyTypeOf<[Tile_FragmentType, Tile_OperandType]>>:$inputs,
                       Tile_Array<2>:$shape, Tile_Array<2>:$vectors, Tile_Array<2>:$blocks,
                       OptionalAttr<Tile_LayoutAttr>:$layout);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    `[` $row `,` $column `]` `shape` $shape `vectors` $vectors `blocks` $blocks
    (` ` `(` $inputs^ `:` type($inputs) `)`)? (`layout` $layout^)? attr-dict-with-keyword $region
  }];
  let extraClassDeclaration = [{
    ::mlir::Value getOrigin(unsigned axis) { return axis == 0 ? getRow() : getColumn(); }
    ::mlir::Value getCoordinate(unsigned axis) { return getBody()->getArgument(axis); }
    bool fillsBuffers() {
      return !getInputs().empty() && ::mlir::isa<OperandType>(getInputs().front().getType());
    }
  }];
  let hasVerifier = 1;
}

def Tile_ReduceOp : Tile_Op<"reduce", [NoMemoryEffect, SameOperandsAndResultType,
                                       ParentOneOf<["MapOp", "SweepOp"]>]> {
  let summary = "combines a value over the block of the tile that holds this point";
  let description = [{
    In a walk, the map is one row high and a sweep along axis 0 takes the rows one at a time. A
    reduction directly in that sweep, with a block of several rows, is *running*: at each step it
    gives the total of the sweep's rows so far, and so is complete only at the last.

    ```mlir
    %total = tile.reduce sum %x block [16, 1]
    ```
  }];
  let arguments = (ins Alg_Combiner:$combiner, Tile_Scalar:$value, Tile_Array<2>:$block);
  let results = (outs Tile_Scalar:$result);
  let assemblyFormat = "$combiner $value `block` $block attr-dict `` custom<TypeUnlessF32>(type($value))";
}

def Tile_SweepOp : Tile_Op<"sweep", [ParentOneOf<["MapOp", "SweepOp"]>, SingleBlock]> {
  let summary = "moves the tile along one axis, to cover more of it than registers hold";
  let description = [{
    The body takes the coordinate along `axis`, from `lower` until a tile reaches `upper`. With a
    combiner, the result combines what the body yields over the whole way. With no axis, the tile
    stays in place, and the body takes each number from `lower` up to `upper`.
  }];
  let arguments = (ins OptionalAttr<I64Attr>:$axis, I32:$lower, I32:$upper,
                       OptionalAttr<Alg_Combiner>:$combiner);
  let results = (outs Optional<Tile_Scalar>:$result);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    ($combiner^)? (`axis` $axis^)? `from` $lower `to` $upper (`:` type($result)^)?
    attr-dict-with-keyword $region
  }];
  let extraClassDeclaration = [{
    /// The coordinate of the map that the body's argument continues, or null if it has no axis.
    ::mlir::Value getCoordinate();
  }];
  let hasVerifier = 1;
}

def Tile_StagingOp : Tile_Op<"staging"> {
  let summary = "declares the buffers through which stores to a tensor go";
  let arguments = (ins StrAttr:$name);
  let results = (outs Tile_StagingType:$result);
  let assemblyFormat = "$name attr-dict `:` type($result)";
}

def Tile_StoreOp : Tile_Op<"store", [AttrSizedOperandSegments, ParentOneOf<["MapOp", "SweepOp"]>]> {
  let summary = "writes an element, unless a subscript falls outside its axis";
  let description = [{
    Points that share an element and agree on the condition write it once. With `staging`, a warp
    whose points all meet the condition writes whole boxes from those buffers, or with `add` adds
    them into the tensor. Without it, `add` is atomic.
  }];
  let arguments = (ins Tile_Scalar:$value, Alg_TensorType:$tensor,
                       Variadic<I32>:$subscripts, Optional<I1>:$condition,
                       Optional<Tile_StagingType>:$staging, UnitAttr:$add);
  let assemblyFormat = [{
    (`add` $add^)? $value `,` $tensor `[` $subscripts `]` (`if` $condition^)?
    (`through` $staging^ `:` type($staging))? attr-dict `:` type($value) `,` type($tensor)
  }];
  let hasVerifier = 1;
}

#endif // OCTILE_LOWERING_TILE_TD
