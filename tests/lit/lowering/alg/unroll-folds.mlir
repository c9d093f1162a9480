// RUN: octile-opt %s --unroll-folds | FileCheck %s

// CHECK-LABEL: alg.kernel "fixed"
// CHECK:       %[[X0:.*]] = alg.load %x[%c0_i32, %n]
// CHECK:       %[[FIRST:.*]] = arith.addf %cst, %[[X0]]
// CHECK:       %[[X1:.*]] = alg.load %x[%c1_i32, %n]
// CHECK:       %[[BOTH:.*]] = arith.addf %[[FIRST]], %[[X1]]
// CHECK:       alg.store %[[BOTH]], %y[%n]
alg.kernel "fixed" {
  %J = arith.constant 2 : i32
  %N = alg.size "N"
  %x = alg.tensor input "x" [%J, %N] major 1 : <f32, 2>
  %y = alg.tensor output "y" [%N] major 0 : <f32, 1>
  alg.launch {
    %j = alg.index "j" to %J
    %n = alg.index "n" to %N
    %value = alg.load %x[%j, %n] : <f32, 2> -> f32
    %total = alg.fold sum %value over %j : f32
    alg.store %total, %y[%n] : f32, <f32, 1>
  }
}

// Every step of a run but the first may lie past the end.
// CHECK-LABEL:   alg.kernel "run_time"
// CHECK:         %[[RUNS:.*]] = arith.ceildivsi %J, %c8_i32
// CHECK:         %[[STEP:.*]] = alg.index "j" to %[[RUNS]]
// CHECK-COUNT-7: arith.cmpi slt, %{{.*}}, %J
// CHECK-NOT:     arith.cmpi
// CHECK:         alg.fold max %{{.*}} over %[[STEP]]
alg.kernel "run_time" {
  %J = alg.size "J"
  %N = alg.size "N"
  %x = alg.tensor input "x" [%J, %N] major 1 : <i32, 2>
  %y = alg.tensor output "y" [%N] major 0 : <i32, 1>
  alg.launch {
    %j = alg.index "j" to %J
    %n = alg.index "n" to %N
    %value = alg.load %x[%j, %n] : <i32, 2> -> i32
    %most = alg.fold max %value over %j : i32
    alg.store %most, %y[%n] : i32, <i32, 1>
  }
}
