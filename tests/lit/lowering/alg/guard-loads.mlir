// RUN: octile-opt %s --guard-loads | FileCheck %s

// Only the gathered row is guarded, and only by what is the same all along it.
// CHECK-LABEL: alg.kernel "gather"
// CHECK-DAG:   %[[ABSENT:.*]] = arith.cmpi slt, %{{.*}}, %c0_i32
// CHECK-DAG:   %[[PRESENT:.*]] = arith.xori %[[ABSENT]], %true
// CHECK-DAG:   %[[ROW:.*]] = arith.select %[[PRESENT]], %{{.*}}, %c-1_i32
// CHECK-DAG:   alg.load %d[%[[ROW]], %n] padded 1 :
// CHECK-DAG:   alg.load %x[%t, %n] :
alg.kernel "gather" {
  %T = alg.size "T"
  %N = alg.size "N"
  %c0 = arith.constant 0 : i32
  %slot = alg.tensor input "slot" [%T] major 0 : <i32, 1>
  %d = alg.tensor input "d" [%T, %N] major 1 : <f32, 2>
  %x = alg.tensor input "x" [%T, %N] major 1 : <f32, 2>
  %y = alg.tensor output "y" [%T, %N] major 1 : <f32, 2>
  alg.launch {
    %t = alg.index "t" to %T
    %n = alg.index "n" to %N
    %row = alg.load %slot[%t] : <i32, 1> -> i32
    %gathered = alg.load %d[%row, %n] : <f32, 2> -> f32
    %plain = alg.load %x[%t, %n] : <f32, 2> -> f32
    %absent = arith.cmpi slt, %row, %c0 : i32
    %late = arith.cmpi sgt, %n, %t : i32
    %either = arith.ori %absent, %late : i1
    %value = arith.select %either, %plain, %gathered : f32
    alg.store %value, %y[%t, %n] : f32, <f32, 2>
  }
}
