// RUN: octile-opt %s --assign-layouts --split-input-file --verify-diagnostics | FileCheck %s

!sum = !tile.fragment<128, 96>

// An epilogue takes the layout of the accumulator.
// CHECK-LABEL: alg.kernel "epilogue"
// CHECK:       layout <rows[<8 lane>, <2 register>, <8 warp>], columns[<2 register>, <4 lane>, <12 register>]>
alg.kernel "epilogue" {
  %c0 = arith.constant 0 : i32
  alg.launch {
    %sum = tile.zero : !sum
    tile.map [%c0, %c0] shape [128, 96] vectors [1, 8] blocks [1, 1] (%sum : !sum) {
    ^bb0(%m: i32, %n: i32, %value: f32):
    }
  }
}

// A thread holds a whole vector, and the next lanes hold the next ones.
// CHECK-LABEL: alg.kernel "vectors"
// CHECK:       layout <rows[{{.*}}], columns[<8 register>, <{{8|16|32}} lane>
alg.kernel "vectors" {
  %c0 = arith.constant 0 : i32
  alg.launch attributes {schedule = {warps = 4}} {
    tile.map [%c0, %c0] shape [4, 256] vectors [1, 8] blocks [1, 1] {
    ^bb0(%m: i32, %n: i32):
    }
  }
}

// A block stays inside one warp if it can, so that reducing it takes no shared memory.
// CHECK-LABEL: alg.kernel "blocks"
// CHECK:       layout <rows[{{.*}}<4 warp>{{.*}}], columns[<8 register>{{(, <[0-9]+ (lane|register)>)+}}]>
alg.kernel "blocks" {
  %c0 = arith.constant 0 : i32
  alg.launch attributes {schedule = {warps = 4}} {
    tile.map [%c0, %c0] shape [16, 128] vectors [1, 8] blocks [1, 128] {
    ^bb0(%m: i32, %n: i32):
    }
  }
}

// -----

// Only a schedule that resolve-schedule has not checked can come to this.
alg.kernel "too_small" {
  %c0 = arith.constant 0 : i32
  alg.launch attributes {schedule = {warps = 4}} {
    // expected-error @below {{cannot be shared evenly among the schedule's warps}}
    tile.map [%c0, %c0] shape [1, 32] vectors [1, 1] blocks [1, 1] {
    ^bb0(%m: i32, %n: i32):
    }
  }
}
