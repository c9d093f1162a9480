// RUN: octile-opt %s --widen-scatters | FileCheck %s

// The additions meet in an FP32 workspace, and each total is then added to the output once.
// CHECK-LABEL: alg.kernel "narrow"
// CHECK:       %[[TOTALS:.*]] = alg.tensor workspace {{.*}} : <f32, 1>
// CHECK:       alg.store %{{.*}}, %[[TOTALS]][
// CHECK:       alg.store atomic %{{.*}}, %[[TOTALS]][%{{.*}}] each(%t)
// CHECK:       %[[TOTAL:.*]] = alg.load %[[TOTALS]][
// CHECK:       alg.store %[[TOTAL]], %y[%{{.*}}] where(%{{.*}}) : f32, <bf16, 1>
alg.kernel "narrow" {
  %T = alg.size "T"
  %x = alg.tensor input "x" [%T] major 0 : <f32, 1>
  %i = alg.tensor input "i" [%T] major 0 : <i32, 1>
  %y = alg.tensor accumulate "y" [%T] major 0 : <bf16, 1>
  %t = alg.index "t" to %T
  %position = alg.load %i[%t] : <i32, 1> -> i32
  %value = alg.load %x[%t] : <f32, 1> -> f32
  alg.store atomic %value, %y[%position] each(%t) : f32, <bf16, 1>
}

// CHECK-LABEL: alg.kernel "wide"
// CHECK-NOT:   workspace
// CHECK:       alg.store atomic %{{.*}}, %y[
alg.kernel "wide" {
  %T = alg.size "T"
  %x = alg.tensor input "x" [%T] major 0 : <f32, 1>
  %i = alg.tensor input "i" [%T] major 0 : <i32, 1>
  %y = alg.tensor accumulate "y" [%T] major 0 : <f32, 1>
  %t = alg.index "t" to %T
  %position = alg.load %i[%t] : <i32, 1> -> i32
  %value = alg.load %x[%t] : <f32, 1> -> f32
  alg.store atomic %value, %y[%position] each(%t) : f32, <f32, 1>
}
