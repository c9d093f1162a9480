// The tile dialect's verifiers. Each valid op is followed by its faulty kin.
// RUN: octile-opt %s --split-input-file --verify-diagnostics --allow-unregistered-dialect

"test.values"() : () -> !tile.scales<[1, 64, 1] by [128, 1, 64]>
// expected-error @below {{of which the first covers one step}}
"test.values"() : () -> !tile.scales<[1, 64, 1] by [64, 1, 64]>

// -----

"test.op"() {layout = #tile.layout<rows [<8 lane>], columns [<4 lane>]>} : () -> ()
// expected-error @below {{must use each of the 32 lanes once}}
"test.op"() {layout = #tile.layout<rows [<8 lane>], columns [<8 lane>]>} : () -> ()

// -----

%i = "test.values"() : () -> i32
tile.for_each (%i, %i) to (%i, %i) step [64, 64] limits (%i, %i) {
^bb0(%row: i32, %column: i32):
}
// expected-error @below {{an argument for each of at least two axes}}
tile.for_each (%i) to (%i) step [64] limits (%i) {
^bb0(%row: i32):
}

// -----

%i, %a = "test.values"() : () -> (i32, !alg.tensor<e4m3, 2>)
tile.fetch %a[%i, %i] box [64, 128] : <e4m3, 2> -> !tile.operand<64, e4m3>
// expected-error @below {{needs a subscript and a box extent for each axis}}
tile.fetch %a[%i] box [64, 128] : <e4m3, 2> -> !tile.operand<64, e4m3>

// -----

%i, %a = "test.values"() : () -> (i32, !alg.tensor<e4m3, 2>)
// expected-error @below {{copies 4096 bytes into a buffer of 8192}}
tile.fetch %a[%i, %i] box [32, 128] : <e4m3, 2> -> !tile.operand<64, e4m3>

// -----

%i, %x = "test.values"() : () -> (i32, f32)
tile.gather [%i, %i, %i] : !tile.scales<[1, 64, 1] by [128, 1, 64]> {
^bb0(%k: i32, %m: i32, %n: i32):
  tile.yield %x
}
// expected-error @below {{a body that yields an entry}}
tile.gather [%i, %i, %i] : !tile.scales<[1, 64, 1] by [128, 1, 64]> {
^bb0(%k: i32, %m: i32, %n: i32):
  tile.yield
}

// -----

%i, %x = "test.values"() : () -> (i32, f32)
// expected-error @below {{can be async only if its body copies elements}}
tile.gather async [%i, %i] : !tile.operand<64, e4m3> {
^bb0(%k: i32, %m: i32):
  tile.yield %x
}

// -----

%i, %x = "test.values"() : () -> (i32, f32)
// expected-error @below {{must be async for an operand}}
tile.gather [%i, %i] : !tile.operand<64, e4m3> {
^bb0(%k: i32, %m: i32):
  tile.yield %x
}

// -----

%i = "test.values"() : () -> i32
// expected-error @below {{needs a body that takes a group and counts its tiles}}
%table, %total = tile.group_table of %i {
  tile.count %i
}

// -----

%a, %sum = "test.values"() : () -> (!tile.operand<64, e4m3>, !tile.fragment<64, 64>)
tile.mma %sum, %a, %a at [0, 0] fine [] : <64, 64>, <64, e4m3>, <64, e4m3>
// expected-error @below {{reaches past the end of an operand}}
tile.mma %sum, %a, %a at [0, 8] fine [] : <64, 64>, <64, e4m3>, <64, e4m3>

// -----

%a, %sum = "test.values"() : () -> (!tile.operand<64, e4m3>, !tile.fragment<64, 64>)
// expected-error @below {{needs one entry of `fine` for each scale}}
tile.mma %sum, %a, %a at [0, 0] fine [true] : <64, 64>, <64, e4m3>, <64, e4m3>

// -----

%a = "test.values"() : () -> !tile.operand<64, e4m3>
%p = tile.issue %a, %a at [64, 0, 0] depth 64 : <64, e4m3>, <64, e4m3> -> <64, 64>
tile.wait %p : <64, 64> -> <64, 64>
// expected-error @below {{needs a depth that is a multiple of 32, inside the step}}
%q = tile.issue %a, %a at [64, 0, 0] depth 96 : <64, e4m3>, <64, e4m3> -> <64, 64>
tile.wait %q : <64, 64> -> <64, 64>

// -----

%a = "test.values"() : () -> !tile.operand<64, e4m3>
// expected-error @below {{must be waited for exactly once}}
tile.issue %a, %a at [0, 0, 0] depth 128 : <64, e4m3>, <64, e4m3> -> <64, 64>

// -----

%a = "test.values"() : () -> !tile.operand<64, e4m3>
// expected-error @below {{reaches past the end of an operand}}
%q = tile.issue %a, %a at [0, 64, 0] depth 128 : <64, e4m3>, <64, e4m3> -> <64, 64>
tile.wait %q : <64, 64> -> <64, 64>

// -----

%a, %c = "test.values"() : () -> (!tile.operand<64, e4m3>, i1)
%p = tile.issue %a, %a at [0, 0, 0] depth 128 : <64, e4m3>, <64, e4m3> -> <64, 64>
scf.if %c {
  // expected-error @below {{must be in the block that issued its product}}
  tile.wait %p : <64, 64> -> <64, 64>
}

// -----

%sum = "test.values"() : () -> !tile.fragment<64, 64>
tile.slice %sum from 56 : <64, 64> -> <64, 8>
// expected-error @below {{columns of its source from a multiple of 8}}
tile.slice %sum from 56 : <64, 64> -> <64, 16>

// -----

%sum = "test.values"() : () -> !tile.fragment<64, 64>
tile.combine %sum owners 2 : !tile.fragment<64, 64> -> !tile.fragment<64, 64>
// expected-error @below {{needs one sum for each part, of the same type}}
tile.combine %sum owners 2 : !tile.fragment<64, 64> -> !tile.fragment<64, 8>

// -----

%sum, %slot, %w, %h = "test.values"()
    : () -> (!tile.fragment<64, 64>, i32, !alg.tensor<f32, 2>, !alg.tensor<bf16, 2>)
tile.deposit %sum in %w[%slot] : !tile.fragment<64, 64> in <f32, 2>
// expected-error @below {{a matrix of f32 with a row for each slot}}
tile.deposit %sum in %h[%slot] : !tile.fragment<64, 64> in <bf16, 2>

// -----

%sum, %slot, %w = "test.values"() : () -> (!tile.fragment<64, 64>, i32, !alg.tensor<f32, 2>)
tile.collect %sum from %w[%slot] : !tile.fragment<64, 64> from <f32, 2> -> !tile.fragment<64, 64>
// expected-error @below {{needs one sum for each part, of the same type}}
tile.collect %sum from %w[%slot] : !tile.fragment<64, 64> from <f32, 2> -> !tile.fragment<64, 8>

// -----

%i, %sum = "test.values"() : () -> (i32, !tile.fragment<64, 64>)
tile.map [%i, %i] shape [64, 64] vectors [1, 1] blocks [1, 1] (%sum : !tile.fragment<64, 64>) {
^bb0(%m: i32, %n: i32, %x: f32):
}
// expected-error @below {{needs two coordinates and an argument for each input}}
tile.map [%i, %i] shape [64, 64] vectors [1, 1] blocks [1, 1] (%sum : !tile.fragment<64, 64>) {
^bb0(%m: i32, %n: i32):
}

// -----

%i, %sum = "test.values"() : () -> (i32, !tile.fragment<64, 64>)
// expected-error @below {{has an input of another shape}}
tile.map [%i, %i] shape [64, 32] vectors [1, 1] blocks [1, 1] (%sum : !tile.fragment<64, 64>) {
^bb0(%m: i32, %n: i32, %x: f32):
}

// -----

%i, %sum = "test.values"() : () -> (i32, !tile.fragment<64, 64>)
// expected-error @below {{has a layout of another shape}}
tile.map [%i, %i] shape [64, 64] vectors [1, 1] blocks [1, 1] layout <rows [<8 lane>], columns [<4 lane>]> {
^bb0(%m: i32, %n: i32):
}

// -----

%i, %x = "test.values"() : () -> (i32, f32)
tile.map [%i, %i] shape [64, 64] vectors [1, 1] blocks [1, 1] {
^bb0(%m: i32, %n: i32):
  tile.sweep sum axis 1 from %i to %i : f32 {
  ^bb0(%k: i32):
    tile.yield %x
  }
  // expected-error @below {{must have a combiner, a result and a yielded value, or none of them}}
  tile.sweep axis 1 from %i to %i {
  ^bb0(%k: i32):
    tile.yield %x
  }
}

// -----

%i, %x = "test.values"() : () -> (i32, f32)
tile.map [%i, %i] shape [64, 64] vectors [1, 1] blocks [1, 1] {
^bb0(%m: i32, %n: i32):
  // expected-error @below {{needs an axis of the tile}}
  tile.sweep axis 2 from %i to %i {
  ^bb0(%k: i32):
    tile.yield
  }
}

// -----

%i, %x, %d = "test.values"() : () -> (i32, f32, !alg.tensor<f32, 2>)
tile.map [%i, %i] shape [64, 64] vectors [1, 1] blocks [1, 1] {
^bb0(%m: i32, %n: i32):
  tile.store %x, %d[%m, %n] : f32, <f32, 2>
  // expected-error @below {{needs a subscript for each axis}}
  tile.store %x, %d[%m] : f32, <f32, 2>
}

// -----

%i, %x, %d, %h = "test.values"() : () -> (i32, f32, !alg.tensor<f32, 2>, !alg.tensor<bf16, 2>)
%s = tile.staging "d" : <f32, columns = 32, boxes = 1, buffers = 1>
tile.map [%i, %i] shape [64, 64] vectors [1, 1] blocks [1, 1] {
^bb0(%m: i32, %n: i32):
  tile.store add %x, %d[%m, %n]
      through %s : !tile.staging<f32, columns = 32, boxes = 1, buffers = 1> : f32, <f32, 2>
  tile.store add %x, %d[%m, %n] : f32, <f32, 2>
  // expected-error @below {{can add only into f32, or into i32 without staging}}
  tile.store add %x, %h[%m, %n] : f32, <bf16, 2>
}

// -----

tile.buffer : !tile.operand<64, bf16, depth 64>
// expected-error @below {{rows of whole panels}}
tile.buffer : !tile.operand<64, e4m3, depth 64>

// -----

%wide = tile.buffer : !tile.operand<64, bf16>
%narrow = tile.buffer : !tile.operand<64, e4m3>
%zero = tile.zero : !tile.fragment<64, 64>
// expected-error @below {{needs operands of one depth, both FP8 or of one 16-bit format}}
tile.mma %zero, %wide, %narrow at [0, 0] fine []
    : !tile.fragment<64, 64>, !tile.operand<64, bf16>, !tile.operand<64, e4m3>

// -----

%c0 = arith.constant 0 : i32
%a = tile.buffer : !tile.operand<64, e4m3>
%zero = tile.zero : !tile.fragment<64, 64>
tile.map [%c0, %c0] shape [64, 64] vectors [1, 1] blocks [1, 1] (%zero : !tile.fragment<64, 64>) {
^bb0(%m: i32, %n: i32, %sum: f32):
  // expected-error @below {{must be in a map whose inputs are boxes}}
  tile.write %sum to %a : !tile.operand<64, e4m3>
}
