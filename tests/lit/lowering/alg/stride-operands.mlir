// RUN: octile-opt %s --stride-operands | FileCheck %s

// The odd rows of b are a tensor of their own, in which a scale covers 64 rows.
// CHECK-LABEL: alg.kernel "odd_rows"
// CHECK:       %[[BLOCK:.*]] = arith.floordivsi %n, %c64_i32
// CHECK:       %[[SCALE:.*]] = alg.load %sb[%[[BLOCK]],
// CHECK:       %[[ROWS:.*]] = alg.load %b[%n, %k] strided [0, 2, 1]
// CHECK:       alg.contract %{{.*}}, %[[ROWS]] over %k scales(%[[SCALE]])
alg.kernel "odd_rows" {
  %M = alg.size "M"
  %c1 = arith.constant 1 : i32
  %c2 = arith.constant 2 : i32
  %c128 = arith.constant 128 : i32
  %twice = arith.muli %c2, %M : i32
  %a = alg.tensor input "a" [%M, %M] major 1 : <e4m3, 2>
  %b = alg.tensor input "b" [%twice, %M] major 1 : <e4m3, 2>
  %sb = alg.tensor input "sb" [%M, %M] major 1 : <f32, 2>
  %d = alg.tensor output "d" [%M, %M] major 1 : <f32, 2>
  %m = alg.index "m" to %M
  %n = alg.index "n" to %M
  %k = alg.index "k" to %M
  %even = arith.muli %c2, %n : i32
  %odd = arith.addi %even, %c1 : i32
  %block = arith.floordivsi %odd, %c128 : i32
  %step = arith.floordivsi %k, %c128 : i32
  %scale = alg.load %sb[%block, %step] : <f32, 2> -> f32
  %lhs = alg.load %a[%m, %k] : <e4m3, 2> -> f32
  %rhs = alg.load %b[%odd, %k] : <e4m3, 2> -> f32
  %total = alg.contract %lhs, %rhs over %k scales(%scale)
  alg.store %total, %d[%m, %n] : f32, <f32, 2>
}

// Which rows these are depends on a run-time size, so no one map holds them.
// CHECK-LABEL: alg.kernel "unknown_first_row"
// CHECK-NOT:   strided
alg.kernel "unknown_first_row" {
  %M = alg.size "M"
  %c2 = arith.constant 2 : i32
  %a = alg.tensor input "a" [%M, %M] major 1 : <e4m3, 2>
  %d = alg.tensor output "d" [%M, %M] major 1 : <f32, 2>
  %m = alg.index "m" to %M
  %n = alg.index "n" to %M
  %k = alg.index "k" to %M
  %even = arith.muli %c2, %n : i32
  %row = arith.addi %even, %M : i32
  %lhs = alg.load %a[%m, %k] : <e4m3, 2> -> f32
  %rhs = alg.load %a[%row, %k] : <e4m3, 2> -> f32
  %total = alg.contract %lhs, %rhs over %k
  alg.store %total, %d[%m, %n] : f32, <f32, 2>
}

// The rows of an operand with many axes are found as those of any other.
// CHECK-LABEL: alg.kernel "five_axes"
// CHECK:       strided [3, 2, 0]
alg.kernel "five_axes" {
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %c2 = arith.constant 2 : i32
  %a = alg.tensor input "a" [%M, %M, %M, %M, %M] major 4 : <e4m3, 5>
  %d = alg.tensor output "d" [%M, %M] major 1 : <f32, 2>
  %m = alg.index "m" to %M
  %n = alg.index "n" to %M
  %k = alg.index "k" to %M
  %even = arith.muli %c2, %n : i32
  %lhs = alg.load %a[%m, %c0, %c0, %c0, %k] : <e4m3, 5> -> f32
  %rhs = alg.load %a[%c0, %c0, %c0, %even, %k] : <e4m3, 5> -> f32
  %total = alg.contract %lhs, %rhs over %k
  alg.store %total, %d[%m, %n] : f32, <f32, 2>
}
