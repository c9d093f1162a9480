// RUN: octile-opt %s --group-launches --allow-in-place | FileCheck %s

// Another thread reads r's element, and h's elements are of another width.
// CHECK-LABEL: alg.kernel "elementwise"
// CHECK:       alg.tensor output "y"[%N] major 0 in_place ["x"]
alg.kernel "elementwise" {
  %N = alg.size "N"
  %x = alg.tensor input "x" [%N] major 0 : <f32, 1>
  %r = alg.tensor input "r" [%N] major 0 : <f32, 1>
  %h = alg.tensor input "h" [%N] major 0 : <bf16, 1>
  %y = alg.tensor output "y" [%N] major 0 : <f32, 1>
  %n = alg.index "n" to %N
  %mirror = arith.subi %N, %n : i32
  %own = alg.load %x[%n] : <f32, 1> -> f32
  %other = alg.load %r[%mirror] : <f32, 1> -> f32
  %half = alg.load %h[%n] : <bf16, 1> -> f32
  %sum = arith.addf %own, %other : f32
  %total = arith.addf %sum, %half : f32
  alg.store %total, %y[%n] : f32, <f32, 1>
}

// A later launch reads x again, after y has been written.
// CHECK-LABEL: alg.kernel "read_later"
// CHECK:       alg.tensor output "y"[%N] major 0 in_place []
// CHECK:       alg.tensor output "z"[%N] major 0 in_place ["x"]
alg.kernel "read_later" {
  %N = alg.size "N"
  %x = alg.tensor input "x" [%N] major 0 : <f32, 1>
  %y = alg.tensor output "y" [%N] major 0 : <f32, 1>
  %z = alg.tensor output "z" [%N] major 0 : <f32, 1>
  %copy = alg.tensor workspace "copy" [%N] major 0 : <f32, 1>
  %n = alg.index "n" to %N
  %value = alg.load %x[%n] : <f32, 1> -> f32
  alg.store %value, %y[%n] : f32, <f32, 1>
  alg.store %value, %copy[%n] : f32, <f32, 1>
  %stored = alg.load %copy[%n] : <f32, 1> -> f32
  %sum = arith.addf %value, %stored : f32
  alg.store %sum, %z[%n] : f32, <f32, 1>
}
