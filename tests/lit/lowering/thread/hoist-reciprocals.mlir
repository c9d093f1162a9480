// RUN: octile-opt %s --hoist-reciprocals | FileCheck %s --implicit-check-not=arith.divf

// The reciprocal depends on the divisor alone, and a fused correction gives each quotient.
// CHECK-LABEL: alg.kernel "shared_divisor"
// CHECK:       thread.approximate reciprocal
// CHECK:       math.fma
// CHECK:       %[[QUOTIENT:.*]] = math.fma
// CHECK-NEXT:  tile.store %[[QUOTIENT]]
alg.kernel "shared_divisor" {
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %x = alg.tensor input "x" [%M, %M] major 1 : <f32, 2>
  %y = alg.tensor output "y" [%M, %M] major 1 : <f32, 2>
  alg.launch {
    tile.map [%c0, %c0] shape [8, 128] vectors [1, 4] blocks [1, 1] {
    ^bb0(%m: i32, %n: i32):
      %value = alg.load %x[%m, %n] : <f32, 2> -> f32
      %divisor = alg.load %x[%m, %c0] : <f32, 2> -> f32
      %quotient = arith.divf %value, %divisor : f32
      tile.store %quotient, %y[%m, %n] : f32, <f32, 2>
    }
  }
}

// CHECK-LABEL: alg.kernel "own_divisor"
// CHECK:       %[[RECIPROCAL:.*]] = thread.approximate reciprocal
// CHECK-NOT:   math.fma
// CHECK:       %[[QUOTIENT:.*]] = arith.mulf %[[RECIPROCAL]]
// CHECK-NEXT:  tile.store %[[QUOTIENT]]
alg.kernel "own_divisor" {
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %x = alg.tensor input "x" [%M, %M] major 1 : <f32, 2>
  %y = alg.tensor output "y" [%M, %M] major 1 : <f32, 2>
  alg.launch {
    tile.map [%c0, %c0] shape [8, 128] vectors [1, 4] blocks [1, 1] {
    ^bb0(%m: i32, %n: i32):
      %value = alg.load %x[%m, %n] : <f32, 2> -> f32
      %divisor = alg.load %x[%n, %m] : <f32, 2> -> f32
      %quotient = arith.divf %value, %divisor : f32
      tile.store %quotient, %y[%m, %n] : f32, <f32, 2>
    }
  }
}

// A division that runs once for a row stays exact.
// CHECK-LABEL: alg.kernel "once_a_row"
// CHECK:       arith.divf
alg.kernel "once_a_row" {
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %x = alg.tensor input "x" [%M, %M] major 1 : <f32, 2>
  %y = alg.tensor output "y" [%M, %M] major 1 : <f32, 2>
  alg.launch {
    tile.map [%c0, %c0] shape [8, 128] vectors [1, 4] blocks [1, 1] {
    ^bb0(%m: i32, %n: i32):
      %value = alg.load %x[%m, %c0] : <f32, 2> -> f32
      %divisor = alg.load %x[%m, %M] : <f32, 2> -> f32
      %quotient = arith.divf %value, %divisor : f32
      tile.store %quotient, %y[%m, %n] : f32, <f32, 2>
    }
  }
}

// CHECK-LABEL: alg.kernel "compared"
// CHECK:       arith.divf
alg.kernel "compared" {
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %x = alg.tensor input "x" [%M, %M] major 1 : <f32, 2>
  %y = alg.tensor output "y" [%M, %M] major 1 : <f32, 2>
  alg.launch {
    tile.map [%c0, %c0] shape [8, 128] vectors [1, 4] blocks [1, 1] {
    ^bb0(%m: i32, %n: i32):
      %value = alg.load %x[%m, %n] : <f32, 2> -> f32
      %quotient = arith.divf %value, %value {pinned} : f32
      tile.store %quotient, %y[%m, %n] : f32, <f32, 2>
    }
  }
}
