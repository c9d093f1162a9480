// RUN: octile-opt %s --isolate-contractions | FileCheck %s

// The store runs along k too, so the K loop gets an index of its own.
// CHECK-LABEL: alg.kernel "shared_index"
// CHECK:       %k = alg.index "k"
// CHECK:       %[[TWIN:k_[0-9]+]] = alg.index "k"
// CHECK:       %[[LHS:.*]] = alg.load %a[%m, %[[TWIN]]]
// CHECK:       %[[RHS:.*]] = alg.load %a[%n, %[[TWIN]]]
// CHECK:       alg.contract %[[LHS]], %[[RHS]] over %[[TWIN]]
// CHECK:       alg.store %{{.*}}, %y[%m, %k]
alg.kernel "shared_index" {
  %M = alg.size "M"
  %a = alg.tensor input "a" [%M, %M] major 1 : <e4m3, 2>
  %d = alg.tensor output "d" [%M, %M] major 1 : <f32, 2>
  %y = alg.tensor output "y" [%M, %M] major 1 : <f32, 2>
  %m = alg.index "m" to %M
  %n = alg.index "n" to %M
  %k = alg.index "k" to %M
  %lhs = alg.load %a[%m, %k] : <e4m3, 2> -> f32
  %rhs = alg.load %a[%n, %k] : <e4m3, 2> -> f32
  %total = alg.contract %lhs, %rhs over %k
  alg.store %total, %d[%m, %n] : f32, <f32, 2>
  alg.store %lhs, %y[%m, %k] : f32, <f32, 2>
}
