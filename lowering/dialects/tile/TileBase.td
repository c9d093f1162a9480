// The tile dialect with its types and attributes.

#ifndef OCTILE_LOWERING_TILE_BASE_TD
#define OCTILE_LOWERING_TILE_BASE_TD

include "dsl/alg/AlgBase.td"
include "lowering/dialects/tile/TileEnums.td"

def Tile_Dialect : Dialect {
  let name = "tile";
  let cppNamespace = "::octile::tile";
  let summary = "What one CTA does, as a sequential program over tiles";
  let description = [{
    A tile has two axes: rows (0) and columns (1). A K loop takes k-blocks of 128 elements.
    Scalars outside a `tile.map` or a `tile.gather` are the same in every thread.
  }];
  let dependentDialects = ["::octile::alg::AlgDialect", "::mlir::scf::SCFDialect"];
  let useDefaultTypePrinterParser = 1;
  let useDefaultAttributePrinterParser = 1;
}

class Tile_Type<string name, string keyword> : TypeDef<Tile_Dialect, name> {
  let mnemonic = keyword;
}

def Tile_OperandType : Tile_Type<"Operand", "operand"> {
  let summary = "one k-block of an operand, or of what one is computed from, in shared memory";
  let description = [{
    Each row has `depth` elements. They lie in panels, one after another, each of which has 128
    swizzled bytes of every row.
  }];
  let parameters = (ins "int64_t":$rows, EnumParameter<Alg_Format>:$format,
                        DefaultValuedParameter<"int64_t", "128">:$depth);
  let assemblyFormat = "`<` $rows `,` $format (`,` `depth` $depth^)? `>`";
  let extraClassDeclaration = [{
    int64_t getElementBytes() const;
    int64_t getRowBytes() const { return getDepth() * getElementBytes(); }
    /// The elements of a row that one panel holds.
    int64_t getPanelDepth() const;
    /// The bytes from the buffer's start to an element of its first row, before the swizzle.
    int64_t getOffset(int64_t element) const;
  }];
  let genVerifyDecl = 1;
}

def Tile_ScalesType : Tile_Type<"Scales", "scales"> {
  let summary = "one k-block of a scale in shared memory, as f32";
  let description = [{
    An array over the summed index, the rows and the columns. Entry `i` along an axis serves the
    points from `i * grain` up to the next entry's.
  }];
  let parameters = (ins ArrayRefParameter<"int64_t">:$shape, ArrayRefParameter<"int64_t">:$grains);
  let assemblyFormat = "`<` `[` $shape `]` `by` `[` $grains `]` `>`";
  let extraClassDeclaration = [{
    int64_t getEntries() const { return getShape()[0] * getShape()[1] * getShape()[2]; }
  }];
  let genVerifyDecl = 1;
}

def Tile_Shared : AnyTypeOf<[Tile_OperandType, Tile_ScalesType]>;

class Tile_RegisterType<string name, string keyword> : Tile_Type<name, keyword> {
  let parameters = (ins "int64_t":$rows, "int64_t":$columns);
  let assemblyFormat = "`<` $rows `,` $columns `>`";
}

def Tile_FragmentType : Tile_RegisterType<"Fragment", "fragment"> {
  let summary = "f32 registers in the tensor cores' layout, 16 rows to a warp";
}

def Tile_PendingType : Tile_RegisterType<"Pending", "pending"> {
  let summary = "a fragment that the tensor cores are still computing";
}

def Tile_StagingType : Tile_Type<"Staging", "staging"> {
  let summary = "each warp's shared buffers for an output on its way to global memory";
  let description = [{
    A warp has `buffers` buffers. Each holds `boxes` boxes of 16 rows by `columns` columns.
  }];
  let parameters = (ins EnumParameter<Alg_Format>:$format, "int64_t":$columns, "int64_t":$boxes,
                        "int64_t":$buffers);
  let assemblyFormat = "`<` $format `,` struct($columns, $boxes, $buffers) `>`";
}

def Tile_TableType : Tile_Type<"Table", "table"> {
  let summary = "the number of each group's first tile, in shared memory";
}

def Tile_DigitAttr : AttrDef<Tile_Dialect, "Digit"> {
  let mnemonic = "digit";
  let summary = "one digit of a coordinate";
  let parameters = (ins "int64_t":$size, EnumParameter<Tile_Owner>:$owner);
  let assemblyFormat = "`<` $size $owner `>`";
}

def Tile_LayoutAttr : AttrDef<Tile_Dialect, "Layout"> {
  let mnemonic = "layout";
  let summary = "which register of which thread holds each point of a tile";
  let description = [{
    Each coordinate is a mixed-radix number, least significant digit first. The numbers of a lane
    and of a warp are made of their digits in the same way, those of the columns first.

    ```mlir
    #tile.layout<rows [<8 lane>, <2 register>, <4 warp>],
                 columns [<2 register>, <4 lane>, <12 register>]>   // a 64 x 96 accumulator
    ```
  }];
  let parameters = (ins ArrayRefParameter<"DigitAttr">:$rows, ArrayRefParameter<"DigitAttr">:$columns);
  let assemblyFormat = "`<` `rows` `[` $rows `]` `,` `columns` `[` $columns `]` `>`";
  let extraClassDeclaration = [{
    /// The layout of a fragment.
    static LayoutAttr of(FragmentType fragment);

    ::llvm::ArrayRef<DigitAttr> getDigits(unsigned axis) const {
      return axis == 0 ? getRows() : getColumns();
    }
    int64_t getExtent(unsigned axis) const;
    /// How many registers, lanes or warps the first `block` points of an axis are spread over.
    int64_t getSpread(unsigned axis, Owner owner, int64_t block = 0) const;
    /// Where a thread's registers lie along an axis, from its first one.
    ::llvm::SmallVector<int64_t> getRegisterOffsets(unsigned axis) const;
    /// The largest divisor of `block` that ends on a digit or divides one. The registers that
    /// share such a block are the same in every thread. A `block` of 0 stands for the whole axis.
    int64_t alignBlock(unsigned axis, int64_t block) const;
  }];
  let genVerifyDecl = 1;
}

#endif // OCTILE_LOWERING_TILE_BASE_TD
