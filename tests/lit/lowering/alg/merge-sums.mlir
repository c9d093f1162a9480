// RUN: octile-opt %s --merge-sums | FileCheck %s

// Four heads of 128 are one K loop of 512, and each of a head's factors is a scale of its own.
// CHECK-LABEL: alg.kernel "heads"
// CHECK:       %[[K:.*]] = alg.index "d" to %c512_i32
// CHECK:       %[[ROW:.*]] = alg.load %s[%m,
// CHECK:       %[[COLUMN:.*]] = alg.load %s[%n,
// CHECK:       %[[TOTAL:.*]] = alg.contract %{{.*}} over %[[K]] scales(%[[ROW]], %[[COLUMN]])
// CHECK-NEXT:  alg.store %[[TOTAL]]
alg.kernel "heads" {
  %M = alg.size "M"
  %c4 = arith.constant 4 : i32
  %c128 = arith.constant 128 : i32
  %a = alg.tensor input "a" [%M, %c4, %c128] major 2 : <e4m3, 3>
  %b = alg.tensor input "b" [%M, %c4, %c128] major 2 : <e4m3, 3>
  %s = alg.tensor input "s" [%M, %c4] major 0 : <f32, 2>
  %y = alg.tensor output "y" [%M, %M] major 1 : <f32, 2>
  %m = alg.index "m" to %M
  %n = alg.index "n" to %M
  %h = alg.index "h" to %c4
  %d = alg.index "d" to %c128
  %lhs = alg.load %a[%m, %h, %d] : <e4m3, 3> -> f32
  %rhs = alg.load %b[%n, %h, %d] : <e4m3, 3> -> f32
  %head = alg.contract %lhs, %rhs over %d
  %row = alg.load %s[%m, %h] : <f32, 2> -> f32
  %column = alg.load %s[%n, %h] : <f32, 2> -> f32
  %scale = arith.mulf %row, %column : f32
  %term = arith.mulf %head, %scale : f32
  %total = alg.reduce sum %term over(%h)
  alg.store %total, %y[%m, %n] : f32, <f32, 2>
}

// A function of each head's sum needs that sum.
// CHECK-LABEL: alg.kernel "not_linear"
// CHECK:       alg.contract %{{.*}} over %d
// CHECK:       alg.reduce sum %{{.*}} over(%h)
alg.kernel "not_linear" {
  %M = alg.size "M"
  %c4 = arith.constant 4 : i32
  %c128 = arith.constant 128 : i32
  %a = alg.tensor input "a" [%M, %c4, %c128] major 2 : <e4m3, 3>
  %b = alg.tensor input "b" [%M, %c4, %c128] major 2 : <e4m3, 3>
  %s = alg.tensor input "s" [%M, %c4] major 0 : <f32, 2>
  %y = alg.tensor output "y" [%M, %M] major 1 : <f32, 2>
  %m = alg.index "m" to %M
  %n = alg.index "n" to %M
  %h = alg.index "h" to %c4
  %d = alg.index "d" to %c128
  %lhs = alg.load %a[%m, %h, %d] : <e4m3, 3> -> f32
  %rhs = alg.load %b[%n, %h, %d] : <e4m3, 3> -> f32
  %head = alg.contract %lhs, %rhs over %d
  %term = math.absf %head : f32
  %total = alg.reduce sum %term over(%h)
  alg.store %total, %y[%m, %n] : f32, <f32, 2>
}
