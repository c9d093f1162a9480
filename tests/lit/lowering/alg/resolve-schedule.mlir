// RUN: octile-opt %s --resolve-schedule | FileCheck %s
// RUN: octile-opt %s --resolve-schedule='sms=20 dependent-launch=false' | FileCheck %s --check-prefix=OPTIONS

// Directives are kept and then erased. The compiler chooses what they leave open.
// CHECK-LABEL: alg.kernel "directed"
// CHECK-SAME:    promotion = 256
// CHECK-SAME:    schedule = "schedule directed {\0A tile m 128, n 64, k 128\0A swap off
// CHECK-NOT:   alg.directive
// CHECK:       alg.launch
// CHECK-SAME:    chunk = {{[1-9]}}
// CHECK-SAME:    cluster = 2 : i64, cluster_axis = 1 : i64, columns = 64 : i64
// CHECK-SAME:    consumers = {{[12]}}
// CHECK-SAME:    dependent = 1
// CHECK-SAME:    promote = 256 : i64, rows = 128 : i64
// CHECK-SAME:    stages = 3
// OPTIONS:     alg.launch
// OPTIONS-NOT:   dependent
// OPTIONS-SAME:  sms = 20
alg.kernel "directed" {
  %M = alg.size "M"
  %a = alg.tensor input "a" [%M, %M] major 1 : <e4m3, 2>
  %b = alg.tensor input "b" [%M, %M] major 1 : <e4m3, 2>
  %d = alg.tensor output "d" [%M, %M] major 1 : <f32, 2>
  alg.directive "tile" ["m", "n"] [128, 64]
  alg.directive "swap" ["off"] [-1]
  alg.directive "stages" [""] [3]
  alg.directive "promote" ["every"] [256]
  alg.directive "cluster" ["n"] [2]
  alg.launch {
    %m = alg.index "m" to %M
    %n = alg.index "n" to %M
    %k = alg.index "k" to %M
    %x = alg.load %a[%m, %k] : <e4m3, 2> -> f32
    %y = alg.load %b[%n, %k] : <e4m3, 2> -> f32
    %sum = alg.contract %x, %y over %k
    alg.store %sum, %d[%m, %n] : f32, <f32, 2>
  }
}

// Directives speak of the matmul. Any other launch gets warps in place of consumers.
// CHECK-LABEL: alg.kernel "two_launches"
// CHECK-SAME:    scheduled = false
// CHECK-SAME:    scheduled = true
// CHECK:       alg.launch
// CHECK-NOT:     consumers
// CHECK-NOT:     stages
// CHECK-SAME:    warps = {{[1-9]}}
// CHECK:       alg.launch
// CHECK-SAME:    stages = 2
alg.kernel "two_launches" {
  %M = alg.size "M"
  %x = alg.tensor input "x" [%M, %M] major 1 : <f32, 2>
  %a = alg.tensor workspace "a" [%M, %M] major 1 : <e4m3, 2>
  %d = alg.tensor output "d" [%M, %M] major 1 : <f32, 2>
  alg.directive "stages" [""] [2]
  alg.launch {
    %m = alg.index "m" to %M
    %k = alg.index "k" to %M
    %value = alg.load %x[%m, %k] : <f32, 2> -> f32
    alg.store %value, %a[%m, %k] : f32, <e4m3, 2>
  }
  alg.launch {
    %m = alg.index "m" to %M
    %n = alg.index "n" to %M
    %k = alg.index "k" to %M
    %lhs = alg.load %a[%m, %k] : <e4m3, 2> -> f32
    %rhs = alg.load %a[%n, %k] : <e4m3, 2> -> f32
    %sum = alg.contract %lhs, %rhs over %k
    alg.store %sum, %d[%m, %n] : f32, <f32, 2>
  }
}
