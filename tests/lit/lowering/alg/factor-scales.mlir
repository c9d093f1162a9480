// RUN: octile-opt %s --factor-scales | FileCheck %s

// A factor that is constant on blocks of the sum is a scale. One that ignores the sum comes after.
// CHECK-LABEL: alg.kernel "sorted"
// CHECK-DAG:   %[[A:.*]] = alg.load %a[%m, %k]
// CHECK-DAG:   %[[B:.*]] = alg.load %b[%n, %k]
// CHECK-DAG:   %[[BY_BLOCK:.*]] = alg.load %sa
// CHECK-DAG:   %[[BY_COLUMN:.*]] = alg.load %sb
// CHECK:       %[[SUM:.*]] = alg.contract %[[A]], %[[B]] over %k scales(%[[BY_BLOCK]])
// CHECK-NEXT:  %[[SCALED:.*]] = arith.mulf %[[SUM]], %[[BY_COLUMN]]
// CHECK-NEXT:  alg.store %[[SCALED]]
alg.kernel "sorted" {
  %M = alg.size "M"
  %c128 = arith.constant 128 : i32
  %a = alg.tensor input "a" [%M, %M] major 1 : <e4m3, 2>
  %sa = alg.tensor input "sa" [%M, %M] major 0 : <f32, 2>
  %b = alg.tensor input "b" [%M, %M] major 1 : <e5m2, 2>
  %sb = alg.tensor input "sb" [%M] major 0 : <f32, 1>
  %d = alg.tensor output "d" [%M, %M] major 1 : <f32, 2>
  %m = alg.index "m" to %M
  %n = alg.index "n" to %M
  %k = alg.index "k" to %M
  %block = arith.floordivsi %k, %c128 : i32
  %x = alg.load %a[%m, %k] : <e4m3, 2> -> f32
  %x_scale = alg.load %sa[%m, %block] : <f32, 2> -> f32
  %y = alg.load %b[%n, %k] : <e5m2, 2> -> f32
  %y_scale = alg.load %sb[%n] : <f32, 1> -> f32
  %lhs = arith.mulf %x, %x_scale : f32
  %rhs = arith.mulf %y, %y_scale : f32
  %product = arith.mulf %lhs, %rhs : f32
  %sum = alg.reduce sum %product over(%k)
  alg.store %sum, %d[%m, %n] : f32, <f32, 2>
}

// An operand that the kernel rounds itself goes through a workspace, where TMA can reach it.
// CHECK-LABEL: alg.kernel "quantised"
// CHECK:       %[[COPY:.*]] = alg.tensor workspace {{.*}} : <e4m3, 2>
// CHECK:       alg.store %{{.*}}, %[[COPY]][%m, %k]
// CHECK:       %[[A:.*]] = alg.load %[[COPY]][%m, %k]
// CHECK:       alg.contract %[[A]],
alg.kernel "quantised" {
  %M = alg.size "M"
  %a = alg.tensor input "a" [%M, %M] major 1 : <bf16, 2>
  %b = alg.tensor input "b" [%M, %M] major 1 : <e4m3, 2>
  %d = alg.tensor output "d" [%M, %M] major 1 : <f32, 2>
  %m = alg.index "m" to %M
  %n = alg.index "n" to %M
  %k = alg.index "k" to %M
  %wide = alg.load %a[%m, %k] : <bf16, 2> -> f32
  %x = alg.round %wide to e4m3
  %y = alg.load %b[%n, %k] : <e4m3, 2> -> f32
  %product = arith.mulf %x, %y : f32
  %sum = alg.reduce sum %product over(%k)
  alg.store %sum, %d[%m, %n] : f32, <f32, 2>
}

// A sum that does not pair every row with every other is no matmul.
// CHECK-LABEL: alg.kernel "squares"
// CHECK-NOT:   alg.contract
// CHECK:       alg.reduce sum
alg.kernel "squares" {
  %M = alg.size "M"
  %a = alg.tensor input "a" [%M, %M] major 1 : <e4m3, 2>
  %d = alg.tensor output "d" [%M] major 0 : <f32, 1>
  %m = alg.index "m" to %M
  %k = alg.index "k" to %M
  %x = alg.load %a[%m, %k] : <e4m3, 2> -> f32
  %square = arith.mulf %x, %x : f32
  %sum = alg.reduce sum %square over(%k)
  alg.store %sum, %d[%m] : f32, <f32, 1>
}
