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

// The hint says that 2 of 16 experts are here, so a step of the sum is seldom taken.
// CHECK-LABEL: alg.kernel "rare"
// CHECK:       %[[X:.*]] = alg.load %d[{{.*}}] padded 1 {rare = 1.25{{.*}}}
// CHECK:       %[[SUM:.*]] = arith.addf %cst, %[[X]]
// CHECK:       arith.select %{{.*}}, %[[SUM]], %cst {rare = 1.25{{.*}}}
alg.kernel "rare" hints {slot = 16} {
  %T = alg.size "T"
  %E = arith.constant 2 : i32
  %c0 = arith.constant 0 : i32
  %slot = alg.tensor input "slot" [%T] major 0 : <i32, 1>
  %owner = alg.tensor output "owner" [%T] major 0 : <i32, 1>
  %d = alg.tensor input "d" [%T, %T] major 1 : <f32, 2>
  %y = alg.tensor output "y" [%T, %T] major 1 : <f32, 2>
  alg.launch {
    %e = alg.index "e" to %E
    %m = alg.index "m" to %T
    %owns = arith.cmpi eq, %e, %m : i32
    alg.store %e, %owner[%m] where(%owns) : i32, <i32, 1>
  }
  alg.launch {
    %t = alg.index "t" to %T
    %n = alg.index "n" to %T
    %zero = arith.constant 0.0 : f32
    %row = alg.load %slot[%t] : <i32, 1> -> i32
    %x = alg.load %d[%row, %n] : <f32, 2> -> f32
    %present = arith.cmpi sge, %row, %c0 : i32
    %term = arith.select %present, %x, %zero : f32
    %total = arith.addf %zero, %term : f32
    alg.store %total, %y[%t, %n] : f32, <f32, 2>
  }
}
