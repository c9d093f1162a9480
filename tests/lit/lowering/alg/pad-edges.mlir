// RUN: octile-opt %s --pad-edges | FileCheck %s

// Only TMA pads by itself, so any other padded load selects its zero.
// CHECK-LABEL: alg.kernel "elementwise"
// CHECK:       %[[ELEMENT:.*]] = alg.load %a[%{{[^ ]*}}] : <e4m3, 1>
// CHECK:       %[[PADDED:.*]] = arith.select %{{.*}}, %[[ELEMENT]],
// CHECK:       alg.store %[[PADDED]], %y[%t]
alg.kernel "elementwise" {
  %T = alg.size "T"
  %a = alg.tensor input "a" [%T] major 0 : <e4m3, 1>
  %at = alg.tensor input "at" [] major 0 : <i32, 0>
  %y = alg.tensor output "y" [%T] major 0 : <f32, 1>
  %t = alg.index "t" to %T
  %offset = alg.load %at[] : <i32, 0> -> i32
  %row = arith.addi %t, %offset : i32
  %value = alg.load %a[%row] padded 1 : <e4m3, 1> -> f32
  alg.store %value, %y[%t] : f32, <f32, 1>
}

// TMA cannot clamp a box, so an operand that must be clamped is copied first.
// CHECK-LABEL: alg.kernel "operands"
// CHECK:       %[[PADDED:.*]] = alg.load %a[%{{.*}}] padded 1
// CHECK:       %[[CLAMPED:.*]] = alg.load %a[%{{.*}}] : <e4m3, 2>
// CHECK:       alg.store %[[CLAMPED]], %[[COPY:.*]][%n, %k]
// CHECK:       %[[COPIED:.*]] = alg.load %[[COPY]][%n, %k]
// CHECK:       alg.contract %[[PADDED]], %[[COPIED]]
alg.kernel "operands" {
  %M = alg.size "M"
  %a = alg.tensor input "a" [%M, %M] major 1 : <e4m3, 2>
  %at = alg.tensor input "at" [] major 0 : <i32, 0>
  %d = alg.tensor output "d" [%M, %M] major 1 : <f32, 2>
  %m = alg.index "m" to %M
  %n = alg.index "n" to %M
  %k = alg.index "k" to %M
  %offset = alg.load %at[] : <i32, 0> -> i32
  %row = arith.addi %m, %offset : i32
  %column = arith.addi %n, %offset : i32
  %lhs = alg.load %a[%row, %k] padded 1 : <e4m3, 2> -> f32
  %rhs = alg.load %a[%column, %k] : <e4m3, 2> -> f32
  %total = alg.contract %lhs, %rhs over %k
  alg.store %total, %d[%m, %n] : f32, <f32, 2>
}
