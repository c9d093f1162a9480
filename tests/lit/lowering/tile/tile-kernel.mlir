// RUN: octile-opt %s --tile-kernel | FileCheck %s --implicit-check-not=alg.index

// A tile's sum is a loop of steps, with an accumulator and a map for each chunk.
// CHECK-LABEL: alg.kernel "matmul"
// CHECK:       tile.for_each {{.*}} to (%M, %N) step [64, 32] limits (%M, %N)
// CHECK-NEXT:  ^bb0(%[[ROW:.*]]: i32, %[[COLUMN:.*]]: i32):
// CHECK:         %[[SUMS:.*]]:2 = scf.for %[[K:.*]] = %c0{{.*}} to %K step %c128
// CHECK:           %[[A:.*]] = tile.fetch %a[%[[ROW]], %[[K]]] box [64, 128]
// CHECK:           %[[B:.*]] = tile.fetch %b[%[[COLUMN]], %[[K]]] box [32, 128]
// CHECK:           %[[S:.*]] = tile.gather [%[[K]], %[[ROW]], %[[COLUMN]]] : !tile.scales<[1, 64, 1] by[128, 1, 32]>
// CHECK:             alg.load %s
// CHECK-NOT:       tile.mask
// CHECK:           tile.mma %{{.*}}, %[[A]], %[[B]] at [0, 0] scales(%[[S]] : {{.*}}) fine [true]
// CHECK:           tile.mma %{{.*}}, %[[A]], %[[B]] at [0, 16] scales(%[[S]] : {{.*}}) fine [true]
// CHECK:         tile.map[%[[ROW]], %[[COLUMN]]] shape [64, 16] {{.*}} (%[[SUMS]]#0 :
// CHECK-NEXT:    ^bb0(%[[M:.*]]: i32, %[[N:.*]]: i32, %[[VALUE:.*]]: f32):
// CHECK:           tile.store %[[VALUE]], %d[%[[M]], %[[N]]] : f32
// CHECK:         tile.map{{.*}} (%[[SUMS]]#1 :
alg.kernel "matmul" {
  %M = alg.size "M"
  %N = alg.size "N"
  %K = alg.size "K"
  %c128 = arith.constant 128 : i32
  %a = alg.tensor input "a" [%M, %K] major 1 : <e4m3, 2>
  %s = alg.tensor input "s" [%M, %K] major 0 : <f32, 2>
  %b = alg.tensor input "b" [%N, %K] major 1 : <e4m3, 2>
  %d = alg.tensor output "d" [%M, %N] major 1 : <f32, 2>
  alg.launch attributes {schedule = {rows = 64, columns = 32, consumers = 1, chunk = 16}} {
    %m = alg.index "m" to %M
    %n = alg.index "n" to %N
    %k = alg.index "k" to %K
    %block = arith.floordivsi %k, %c128 : i32
    %x = alg.load %a[%m, %k] : <e4m3, 2> -> f32
    %y = alg.load %b[%n, %k] : <e4m3, 2> -> f32
    %scale = alg.load %s[%m, %block] : <f32, 2> -> f32
    %sum = alg.contract %x, %y over %k scales(%scale)
    alg.store %sum, %d[%m, %n] : f32, <f32, 2>
  }
}

// A condition on the summed index ends the loop, and the last step is masked.
// CHECK-LABEL: alg.kernel "cut_sum"
// CHECK:       tile.for_each
// CHECK:         alg.load %end[]
// CHECK:         scf.for
// CHECK:           %[[A:.*]] = tile.fetch
// CHECK:           %[[B:.*]] = tile.fetch
// CHECK:           tile.mask %[[A]], %[[B]] keep
// CHECK:           tile.mma
alg.kernel "cut_sum" {
  %M = alg.size "M"
  %a = alg.tensor input "a" [%M, %M] major 1 : <e4m3, 2>
  %end = alg.tensor input "end" [] major 0 : <i32, 0>
  %d = alg.tensor output "d" [%M, %M] major 1 : <f32, 2>
  alg.launch attributes {schedule = {rows = 64, columns = 8, consumers = 1, chunk = 8}} {
    %m = alg.index "m" to %M
    %n = alg.index "n" to %M
    %k = alg.index "k" to %M
    %x = alg.load %a[%m, %k] : <e4m3, 2> -> f32
    %y = alg.load %a[%n, %k] : <e4m3, 2> -> f32
    %limit = alg.load %end[] : <i32, 0> -> i32
    %inside = arith.cmpi slt, %k, %limit : i32
    %sum = alg.contract %x, %y over %k where(%inside)
    alg.store %sum, %d[%m, %n] : f32, <f32, 2>
  }
}

// A bound that each group loads ends that group's tiles. A condition that holds for a whole tile
// skips it, and one that does not stays with the points.
// CHECK-LABEL: alg.kernel "conditions"
// CHECK:       scf.for %[[E:.*]] = %c0{{.*}} to %E
// CHECK:         alg.load %rows[%[[E]]]
// CHECK:         tile.for_each {{.*}} step [8, 128] limits (%M, %M)
// CHECK:           scf.if
// CHECK:             tile.map
// CHECK:               tile.store {{.*}} if %
alg.kernel "conditions" {
  %E = alg.size "E"
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %rows = alg.tensor input "rows" [%E] major 0 : <i32, 1>
  %on = alg.tensor input "on" [%E] major 0 : <i32, 1>
  %x = alg.tensor input "x" [%E, %M, %M] major 2 : <f32, 3>
  %y = alg.tensor output "y" [%E, %M, %M] major 2 : <f32, 3>
  alg.launch attributes {schedule = {rows = 8, columns = 128, warps = 4}} {
    %e = alg.index "e" to %E
    %m = alg.index "m" to %M
    %n = alg.index "n" to %M
    %count = alg.load %rows[%e] : <i32, 1> -> i32
    %inside = arith.cmpi slt, %m, %count : i32
    %switch = alg.load %on[%e] : <i32, 1> -> i32
    %wanted = arith.cmpi ne, %switch, %c0 : i32
    %value = alg.load %x[%e, %m, %n] : <f32, 3> -> f32
    alg.store %value, %y[%e, %m, %n] where(%inside, %wanted) : f32, <f32, 3>
  }
}

// A row that registers cannot hold is swept, and points past its end add nothing.
// CHECK-LABEL: alg.kernel "row_sum"
// CHECK:       tile.map
// CHECK:         %[[OWN:.*]] = tile.sweep sum axis 1 from %c0{{.*}} to %K
// CHECK:           %[[TERM:.*]] = arith.select
// CHECK:           tile.yield %[[TERM]]
// CHECK:         %[[SUM:.*]] = tile.reduce sum %[[OWN]]
// CHECK:         tile.store %[[SUM]], %y
alg.kernel "row_sum" {
  %M = alg.size "M"
  %K = alg.size "K"
  %x = alg.tensor input "x" [%M, %K] major 1 : <f32, 2>
  %y = alg.tensor output "y" [%M] major 0 : <f32, 1>
  alg.launch attributes {schedule = {rows = 4, columns = 128, warps = 4}} {
    %m = alg.index "m" to %M
    %k = alg.index "k" to %K
    %value = alg.load %x[%m, %k] : <f32, 2> -> f32
    %sum = alg.reduce sum %value over(%k)
    alg.store %sum, %y[%m] : f32, <f32, 1>
  }
}
