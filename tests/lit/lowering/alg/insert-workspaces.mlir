// RUN: octile-opt %s --insert-workspaces | FileCheck %s

// One CTA can sum a row and use the sum.
// CHECK-LABEL: alg.kernel "by_row"
// CHECK-NOT:   workspace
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

// A maximum over the whole tensor takes partial results, their combination, and then its use.
// CHECK-LABEL: alg.kernel "by_tensor"
// CHECK-DAG:   %[[PARTIALS:.*]] = alg.tensor workspace {{.*}} : <f32, 1>
// CHECK-DAG:   %[[PEAK:.*]] = alg.tensor workspace {{.*}} : <f32, 0>
// CHECK-DAG:   %[[PARTIAL:.*]] = alg.reduce max {{.*}} within
// CHECK-DAG:   alg.store %[[PARTIAL]], %[[PARTIALS]][
// CHECK-DAG:   %[[PART:.*]] = alg.load %[[PARTIALS]][
// CHECK-DAG:   %[[TOTAL:.*]] = alg.reduce max %[[PART]]
// CHECK-DAG:   alg.store %[[TOTAL]], %[[PEAK]][]
// CHECK-DAG:   %[[STORED:.*]] = alg.load %[[PEAK]][]
// CHECK-DAG:   %[[SCALED:.*]] = arith.divf %{{.*}}, %[[STORED]]
// CHECK-DAG:   alg.store %[[SCALED]], %y[
alg.kernel "by_tensor" {
  %M = alg.size "M"
  %x = alg.tensor input "x" [%M, %M] major 1 : <f32, 2>
  %y = alg.tensor output "y" [%M, %M] major 1 : <f32, 2>
  %m = alg.index "m" to %M
  %k = alg.index "k" to %M
  %value = alg.load %x[%m, %k] : <f32, 2> -> f32
  %peak = alg.reduce max %value over(%m, %k)
  %scaled = arith.divf %value, %peak : f32
  alg.store %scaled, %y[%m, %k] : f32, <f32, 2>
}

// Only the blocks that meet a result's range leave a partial result, and only those are combined.
// CHECK-LABEL: alg.kernel "by_range"
// CHECK:       %[[PARTIAL:.*]] = alg.reduce max {{.*}} within({{.*}}) where(%[[OWNED:.*]])
// CHECK:       %[[PARTIALS:.*]] = alg.tensor workspace {{.*}} partial : <f32, 2>
// CHECK:       alg.store %[[PARTIAL]], %[[PARTIALS]][{{.*}}] where(%[[OWNED]])
// CHECK:       %[[PART:.*]] = alg.load %[[PARTIALS]][
// CHECK:       alg.reduce max %[[PART]] over(%{{.*}}) where(%{{.*}}, %{{.*}})
alg.kernel "by_range" {
  %M = alg.size "M"
  %E = alg.size "E"
  %x = alg.tensor input "x" [%M, %M] major 1 : <f32, 2>
  %rows = alg.tensor input "rows" [%E] major 0 : <i32, 1>
  %y = alg.tensor output "y" [%E] major 0 : <f32, 1>
  %e = alg.index "e" to %E
  %m = alg.index "m" to %M
  %k = alg.index "k" to %M
  %value = alg.load %x[%m, %k] : <f32, 2> -> f32
  %count = alg.load %rows[%e] : <i32, 1> -> i32
  %owned = arith.cmpi slt, %m, %count : i32
  %peak = alg.reduce max %value over(%m, %k) where(%owned)
  alg.store %peak, %y[%e] : f32, <f32, 1>
}

// A sum that is compared with its own maximum is computed once, though the last launch could too.
// CHECK-LABEL: alg.kernel "argmax"
// CHECK:       %[[SUM:.*]] = alg.reduce sum
// CHECK:       alg.store %[[SUM]], %[[SUMS:workspace.*]][%m]
// CHECK:       %[[RANKED:.*]] = alg.load %[[SUMS]][%m]
// CHECK:       %[[STORED:.*]] = alg.load %[[SUMS]][%m]
// CHECK:       alg.reduce max %[[RANKED]]
// CHECK:       arith.cmpf oeq, %[[STORED]]
alg.kernel "argmax" {
  %M = alg.size "M"
  %zero = arith.constant 0.0 : f32
  %x = alg.tensor input "x" [%M, %M] major 1 : <f32, 2>
  %y = alg.tensor output "y" [%M, %M] major 1 : <f32, 2>
  %m = alg.index "m" to %M
  %k = alg.index "k" to %M
  %value = alg.load %x[%m, %k] : <f32, 2> -> f32
  %sum = alg.reduce sum %value over(%k)
  %peak = alg.reduce max %sum over(%m)
  %isPeak = arith.cmpf oeq, %sum, %peak : f32
  %kept = arith.select %isPeak, %value, %zero : f32
  alg.store %kept, %y[%m, %k] : f32, <f32, 2>
}
