// RUN: octile-opt %s --group-launches --drop-clears | FileCheck %s

// CHECK-LABEL: alg.kernel "gather"
// CHECK:       %d = alg.tensor workspace "d"[%M] major 0 partial
// CHECK:       %[[OWNERS:.*]] = alg.tensor workspace "{{.*}}"[%{{.*}}] major 0 partial : <i32, 1>
// CHECK:       alg.launch
// CHECK-NOT:   alg.launch
// CHECK:         alg.store %e, %[[OWNERS]][%m] where(%[[BEGUN:.*]], %[[NOT_ENDED:.*]]) :
// CHECK:         alg.store %{{.*}}, %d[%m] where(%[[BEGUN]], %[[NOT_ENDED]])
// CHECK:       alg.launch
// CHECK:         alg.load %[[OWNERS]][%[[ROW:.*]]] :
// CHECK:         %[[FIRST:.*]] = alg.load %begin[
// CHECK:         arith.cmpi sle, %[[FIRST]], %[[ROW]]
// CHECK:         %[[STORED:.*]] = alg.load %d[
// CHECK:         %[[VALUE:.*]] = arith.select %{{.*}}, %[[STORED]], %cst
// CHECK:         alg.store %[[VALUE]], %y[%t]
alg.kernel "gather" {
  %M = alg.size "M"
  %E = alg.size "E"
  %begin = alg.tensor input "begin" [%E] major 0 : <i32, 1>
  %end = alg.tensor input "end" [%E] major 0 : <i32, 1>
  %slot = alg.tensor input "slot" [%M] major 0 : <i32, 1>
  %x = alg.tensor input "x" [%E, %M] major 1 : <f32, 2>
  %y = alg.tensor output "y" [%M] major 0 : <f32, 1>
  %d = alg.tensor workspace "d" [%M] major 0 : <f32, 1>
  %e = alg.index "e" to %E
  %m = alg.index "m" to %M
  %zero = arith.constant 0.0 : f32
  alg.store %zero, %d[%m] : f32, <f32, 1>
  %first = alg.load %begin[%e] : <i32, 1> -> i32
  %last = alg.load %end[%e] : <i32, 1> -> i32
  %begun = arith.cmpi sle, %first, %m : i32
  %not_ended = arith.cmpi slt, %m, %last : i32
  %value = alg.load %x[%e, %m] : <f32, 2> -> f32
  alg.store %value, %d[%m] where(%begun, %not_ended) : f32, <f32, 1>
  %t = alg.index "t" to %M
  %row = alg.load %slot[%t] : <i32, 1> -> i32
  %kept = alg.load %d[%row] : <f32, 1> -> f32
  alg.store %kept, %y[%t] : f32, <f32, 1>
}

// No test tells which elements a scatter has reached.
// CHECK-LABEL:   alg.kernel "scatter"
// CHECK-NOT:     partial
// CHECK-COUNT-3: alg.launch
alg.kernel "scatter" {
  %M = alg.size "M"
  %slot = alg.tensor input "slot" [%M] major 0 : <i32, 1>
  %y = alg.tensor output "y" [%M] major 0 : <i32, 1>
  %d = alg.tensor workspace "d" [%M] major 0 : <i32, 1>
  %m = alg.index "m" to %M
  %zero = arith.constant 0 : i32
  alg.store %zero, %d[%m] : i32, <i32, 1>
  %row = alg.load %slot[%m] : <i32, 1> -> i32
  %present = arith.cmpi sge, %row, %zero : i32
  alg.store %m, %d[%row] where(%present) : i32, <i32, 1>
  %kept = alg.load %d[%m] : <i32, 1> -> i32
  alg.store %kept, %y[%m] : i32, <i32, 1>
}

// Counts of smaller keys ascend, so the first cut and the last tell whether a row has an owner.
// CHECK-LABEL: alg.kernel "counted"
// CHECK-NOT:   alg.store %e
// CHECK:       alg.load %slot[%t]
// CHECK:       alg.load %cuts[%c0_i32
// CHECK:       alg.load %cuts[
// CHECK:       alg.load %d[
alg.kernel "counted" {
  %M = alg.size "M"
  %E = arith.constant 4 : i32
  %edges = arith.constant 5 : i32
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %slot = alg.tensor input "slot" [%M] major 0 : <i32, 1>
  %y = alg.tensor output "y" [%M] major 0 : <i32, 1>
  %cuts = alg.tensor workspace "cuts" [%edges] major 0 : <i32, 1>
  %d = alg.tensor workspace "d" [%M] major 0 : <i32, 1>
  %f = alg.index "f" to %edges
  %t = alg.index "t" to %M
  %row = alg.load %slot[%t] : <i32, 1> -> i32
  %smaller = arith.cmpi slt, %row, %f : i32
  %counts = arith.select %smaller, %one, %zero : i32
  %cut = alg.reduce sum %counts over(%t) : i32
  alg.store %cut, %cuts[%f] : i32, <i32, 1>
  %e = alg.index "e" to %E
  %m = alg.index "m" to %M
  alg.store %zero, %d[%m] : i32, <i32, 1>
  %next = arith.addi %e, %one : i32
  %first = alg.load %cuts[%e] : <i32, 1> -> i32
  %last = alg.load %cuts[%next] : <i32, 1> -> i32
  %begun = arith.cmpi sle, %first, %m : i32
  %not_ended = arith.cmpi slt, %m, %last : i32
  alg.store %next, %d[%m] where(%begun, %not_ended) : i32, <i32, 1>
  %kept = alg.load %d[%row] : <i32, 1> -> i32
  alg.store %kept, %y[%t] : i32, <i32, 1>
}
