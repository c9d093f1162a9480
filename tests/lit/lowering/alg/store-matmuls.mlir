// RUN: octile-opt %s --store-matmuls | FileCheck %s

// In each kernel, a row's maximum puts the division in a later launch than the matmul.

// CHECK-LABEL: alg.kernel "deep"
// CHECK:       %[[Z:.*]] = alg.contract
// CHECK:       alg.store %[[Z]], %[[WORKSPACE:workspace.*]][%m, %n]
// CHECK:       %[[STORED:.*]] = alg.load %[[WORKSPACE]][%m, %n]
// CHECK:       arith.divf %[[STORED]]
alg.kernel "deep" {
  %rows = arith.constant 4096 : i32
  %depth = arith.constant 8192 : i32
  %a = alg.tensor input "a" [%rows, %depth] major 1 : <e4m3, 2>
  %b = alg.tensor input "b" [%rows, %depth] major 1 : <e4m3, 2>
  %y = alg.tensor output "y" [%rows, %rows] major 1 : <f32, 2>
  %m = alg.index "m" to %rows
  %n = alg.index "n" to %rows
  %k = alg.index "k" to %depth
  %lhs = alg.load %a[%m, %k] : <e4m3, 2> -> f32
  %rhs = alg.load %b[%n, %k] : <e4m3, 2> -> f32
  %z = alg.contract %lhs, %rhs over %k
  %amax = alg.reduce max %z over(%n)
  %scaled = arith.divf %z, %amax : f32
  alg.store %scaled, %y[%m, %n] : f32, <f32, 2>
}

// An output that holds what the others read serves as the workspace.
// CHECK-LABEL: alg.kernel "kept"
// CHECK-NOT:   workspace
// CHECK:       %[[STORED:.*]] = alg.load %h[%m, %n]
// CHECK:       arith.divf %[[STORED]]
alg.kernel "kept" {
  %rows = arith.constant 4096 : i32
  %depth = arith.constant 8192 : i32
  %a = alg.tensor input "a" [%rows, %depth] major 1 : <e4m3, 2>
  %b = alg.tensor input "b" [%rows, %depth] major 1 : <e4m3, 2>
  %h = alg.tensor output "h" [%rows, %rows] major 1 : <bf16, 2>
  %y = alg.tensor output "y" [%rows, %rows] major 1 : <f32, 2>
  %m = alg.index "m" to %rows
  %n = alg.index "n" to %rows
  %k = alg.index "k" to %depth
  %lhs = alg.load %a[%m, %k] : <e4m3, 2> -> f32
  %rhs = alg.load %b[%n, %k] : <e4m3, 2> -> f32
  %total = alg.contract %lhs, %rhs over %k
  alg.store %total, %h[%m, %n] : f32, <bf16, 2>
  %z = alg.round %total to bf16
  %amax = alg.reduce max %z over(%n)
  %scaled = arith.divf %z, %amax : f32
  alg.store %scaled, %y[%m, %n] : f32, <f32, 2>
}

// One k-block costs less than writing and reading the result.
// CHECK-LABEL: alg.kernel "shallow"
// CHECK-NOT:   workspace
// CHECK:       %[[Z:.*]] = alg.contract
// CHECK:       arith.divf %[[Z]]
alg.kernel "shallow" {
  %rows = arith.constant 4096 : i32
  %depth = arith.constant 128 : i32
  %a = alg.tensor input "a" [%rows, %depth] major 1 : <e4m3, 2>
  %b = alg.tensor input "b" [%rows, %depth] major 1 : <e4m3, 2>
  %y = alg.tensor output "y" [%rows, %rows] major 1 : <f32, 2>
  %m = alg.index "m" to %rows
  %n = alg.index "n" to %rows
  %k = alg.index "k" to %depth
  %lhs = alg.load %a[%m, %k] : <e4m3, 2> -> f32
  %rhs = alg.load %b[%n, %k] : <e4m3, 2> -> f32
  %z = alg.contract %lhs, %rhs over %k
  %amax = alg.reduce max %z over(%n)
  %scaled = arith.divf %z, %amax : f32
  alg.store %scaled, %y[%m, %n] : f32, <f32, 2>
}

// Another launch might add in another order, and then no element would equal the maximum.
// CHECK-LABEL: alg.kernel "argmax"
// CHECK:       %[[Z:.*]] = alg.contract
// CHECK:       alg.store %[[Z]], %[[WORKSPACE:workspace.*]][%m, %n]
// CHECK:       %[[STORED:.*]] = alg.load %[[WORKSPACE]][%m, %n]
// CHECK:       arith.cmpf oeq, %[[STORED]]
alg.kernel "argmax" {
  %rows = arith.constant 4096 : i32
  %depth = arith.constant 128 : i32
  %zero = arith.constant 0.0 : f32
  %a = alg.tensor input "a" [%rows, %depth] major 1 : <e4m3, 2>
  %b = alg.tensor input "b" [%rows, %depth] major 1 : <e4m3, 2>
  %y = alg.tensor output "y" [%rows, %rows] major 1 : <f32, 2>
  %m = alg.index "m" to %rows
  %n = alg.index "n" to %rows
  %k = alg.index "k" to %depth
  %lhs = alg.load %a[%m, %k] : <e4m3, 2> -> f32
  %rhs = alg.load %b[%n, %k] : <e4m3, 2> -> f32
  %z = alg.contract %lhs, %rhs over %k
  %peak = alg.reduce max %z over(%n)
  %isPeak = arith.cmpf oeq, %z, %peak : f32
  %kept = arith.select %isPeak, %z, %zero : f32
  alg.store %kept, %y[%m, %n] : f32, <f32, 2>
}
