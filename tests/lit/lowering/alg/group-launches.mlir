// RUN: octile-opt %s --group-launches | FileCheck %s

// The tile that sums a row also uses the sum, so both stores share a launch.
// CHECK-LABEL: alg.kernel "by_row"
// CHECK:       alg.launch
// CHECK:         alg.store %{{.*}}, %s[
// CHECK-NOT:   alg.launch
// CHECK:         alg.store %{{.*}}, %y[
// CHECK-NOT:   alg.launch
alg.kernel "by_row" {
  %M = alg.size "M"
  %x = alg.tensor input "x" [%M, %M] major 1 : <f32, 2>
  %s = alg.tensor output "s" [%M] major 0 : <f32, 1>
  %y = alg.tensor output "y" [%M, %M] major 1 : <f32, 2>
  %m = alg.index "m" to %M
  %k = alg.index "k" to %M
  %value = alg.load %x[%m, %k] : <f32, 2> -> f32
  %sum = alg.reduce sum %value over(%k)
  alg.store %sum, %s[%m] : f32, <f32, 1>
  %share = arith.divf %value, %sum : f32
  alg.store %share, %y[%m, %k] : f32, <f32, 2>
}

// A store that reads a workspace comes after the one that writes it, and sizes stay on the host.
// CHECK-LABEL: alg.kernel "in_order"
// CHECK:       %[[TWICE:.*]] = arith.addi %M, %M
// CHECK:       alg.launch
// CHECK:         alg.index "m" to %[[TWICE]]
// CHECK:         alg.store %{{.*}}, %copy[
// CHECK:       alg.launch
// CHECK:         alg.load %copy[
// CHECK:         alg.store %{{.*}}, %y[
alg.kernel "in_order" {
  %M = alg.size "M"
  %twice = arith.addi %M, %M : i32
  %x = alg.tensor input "x" [%twice] major 0 : <f32, 1>
  %y = alg.tensor output "y" [%twice] major 0 : <f32, 1>
  %copy = alg.tensor workspace "copy" [%twice] major 0 : <f32, 1>
  %m = alg.index "m" to %twice
  %value = alg.load %x[%m] : <f32, 1> -> f32
  alg.store %value, %copy[%m] : f32, <f32, 1>
  %stored = alg.load %copy[%m] : <f32, 1> -> f32
  alg.store %stored, %y[%m] : f32, <f32, 1>
}

// Stores into one workspace keep their order, but atomic ones can go together.
// CHECK-LABEL: alg.kernel "cleared"
// CHECK:       alg.launch
// CHECK:         alg.store %{{.*}}, %totals[
// CHECK:       alg.launch
// CHECK:         alg.store atomic
// CHECK-NOT:   alg.launch
// CHECK:         alg.store atomic
alg.kernel "cleared" {
  %M = alg.size "M"
  %to = alg.tensor input "to" [%M] major 0 : <i32, 1>
  %totals = alg.tensor workspace "totals" [%M] major 0 : <f32, 1>
  %m = alg.index "m" to %M
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  alg.store %zero, %totals[%m] : f32, <f32, 1>
  %position = alg.load %to[%m] : <i32, 1> -> i32
  alg.store atomic %one, %totals[%position] each(%m) : f32, <f32, 1>
  alg.store atomic %one, %totals[%m] each(%m) : f32, <f32, 1>
}
