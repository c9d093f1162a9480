// RUN: octile-opt %s --split-input-file --sweep-size=name=M | FileCheck %s
// RUN: not octile-opt %s --split-input-file --sweep-size=name=m 2>&1 | FileCheck %s --check-prefix=INDEX

// The variants come in the order of their first values. Each but the last has a condition.
// CHECK:      alg.kernel "dense" hints {M = {{[0-9]+}} : i64}
// CHECK-SAME:   serves = {ranges = array<i64: 0, [[#FEW:]]>, sweep = "M"}
// CHECK:        %[[M:.*]] = alg.size "M"
// CHECK:        %[[LAST:.*]] = arith.constant [[#FEW]] : i32
// CHECK:        %[[HOLDS:.*]] = arith.cmpi sle, %[[M]], %[[LAST]]
// CHECK:        alg.when %[[HOLDS]]
// CHECK:      alg.kernel "dense"
// CHECK-SAME:   ranges = array<i64: [[#FEW+1]],
// CHECK:        2147483647>
// INDEX:      error: 'm' cannot be swept
// INDEX:      note: these can be: M
alg.kernel "dense" {
  %M = alg.size "M"
  %c4096 = arith.constant 4096 : i32
  %a = alg.tensor input "a" [%M, %c4096] major 1 : <e4m3, 2>
  %b = alg.tensor input "b" [%c4096, %c4096] major 1 : <e4m3, 2>
  %d = alg.tensor output "d" [%M, %c4096] major 1 : <f32, 2>
  %m = alg.index "m" to %M
  %n = alg.index "n" to %c4096
  %k = alg.index "k" to %c4096
  %x = alg.load %a[%m, %k] : <e4m3, 2> -> f32
  %y = alg.load %b[%n, %k] : <e4m3, 2> -> f32
  %product = arith.mulf %x, %y : f32
  %sum = alg.reduce sum %product over(%k)
  alg.store %sum, %d[%m, %n] : f32, <f32, 2>
}

// -----

// Where one schedule suits every value, there is one variant and no condition.
// CHECK:      alg.kernel "directed"
// CHECK-SAME:   ranges = array<i64: 0, 2147483647>
// CHECK-NOT:  alg.when
// CHECK-NOT:  alg.kernel "directed"
alg.kernel "directed" {
  %M = alg.size "M"
  %x = alg.tensor input "x" [%M] major 0 : <f32, 1>
  %y = alg.tensor output "y" [%M] major 0 : <f32, 1>
  alg.directive "tile" ["i"] [512]
  alg.directive "warps" [""] [4]
  %i = alg.index "i" to %M
  %value = alg.load %x[%i] : <f32, 1> -> f32
  alg.store %value, %y[%i] : f32, <f32, 1>
}

// -----

// A swept index becomes a last size. Its groups share the extent, which is planned for to match.
// CHECK:      alg.kernel "ragged"
// INDEX:      alg.kernel "ragged" hints {M = [[#ROWS:]] : i64,
// INDEX-SAME:   m = [[#div(ROWS,8)]] : i64}
// INDEX-SAME:   extent = "M", ranges = array<i64: 0, {{.*}}>, shares = 8 : i64, sweep = "m"
// INDEX-NEXT:   alg.size "M"
// INDEX-NEXT:   %[[SHARE:.*]] = alg.size "m"
// INDEX:        arith.cmpi sle, %[[SHARE]]
alg.kernel "ragged" {
  %M = alg.size "M"
  %c8 = arith.constant 8 : i32
  %c4096 = arith.constant 4096 : i32
  %a = alg.tensor input "a" [%M, %c4096] major 1 : <e4m3, 2>
  %b = alg.tensor input "b" [%c8, %c4096, %c4096] major 2 : <e4m3, 3>
  %begin = alg.tensor input "begin" [%c8] major 0 : <i32, 1>
  %end = alg.tensor input "end" [%c8] major 0 : <i32, 1>
  %d = alg.tensor output "d" [%M, %c4096] major 1 : <f32, 2>
  %e = alg.index "e" to %c8
  %m = alg.index "m" to %M
  %n = alg.index "n" to %c4096
  %k = alg.index "k" to %c4096
  %first = alg.load %begin[%e] : <i32, 1> -> i32
  %last = alg.load %end[%e] : <i32, 1> -> i32
  %above = arith.cmpi sle, %first, %m : i32
  %below = arith.cmpi slt, %m, %last : i32
  %x = alg.load %a[%m, %k] : <e4m3, 2> -> f32
  %y = alg.load %b[%e, %n, %k] : <e4m3, 3> -> f32
  %product = arith.mulf %x, %y : f32
  %sum = alg.reduce sum %product over(%k)
  alg.store %sum, %d[%m, %n] where(%above, %below) : f32, <f32, 2>
}
