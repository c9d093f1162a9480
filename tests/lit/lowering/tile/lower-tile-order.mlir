// RUN: octile-opt %s --lower-tile-order | FileCheck %s --implicit-check-not=tile.for_each

// Workers take the 4 x 3 tiles in turn, and neighbouring numbers lie along a row.
// CHECK-LABEL: alg.kernel "by_rows"
// CHECK:       %number, %count = tile.worker of %c12_i32
// CHECK:       scf.for %[[TILE:.*]] = %number to %c12_i32{{.*}} step %count
// CHECK:         %[[LINE:.*]] = arith.divui %[[TILE]], %c3_i32
// CHECK:         %[[ROW:.*]] = arith.muli %[[LINE]], %c64
// CHECK:         tile.map[%[[ROW]],
alg.kernel "by_rows" {
  %c0 = arith.constant 0 : i32
  %c256 = arith.constant 256 : i32
  %c24 = arith.constant 24 : i32
  %d = alg.tensor output "d" [%c256, %c24] major 1 : <i32, 2>
  alg.launch attributes {schedule = {order = 0, order_axis = 1}} {
    tile.for_each (%c0, %c0) to (%c256, %c24) step [64, 8] limits (%c256, %c24) {
    ^bb0(%row: i32, %column: i32):
      tile.map [%row, %column] shape [64, 8] vectors [1, 1] blocks [1, 1] {
      ^bb0(%m: i32, %n: i32):
        tile.store %m, %d[%m, %n] : i32, <i32, 2>
      }
    }
  }
}

// A panel that is 2 tiles tall holds 6 of them.
// CHECK-LABEL: alg.kernel "in_panels"
// CHECK:       scf.for %[[TILE:.*]] = %number
// CHECK:         arith.divui %[[TILE]], %c6_i32
alg.kernel "in_panels" {
  %c0 = arith.constant 0 : i32
  %c256 = arith.constant 256 : i32
  %c24 = arith.constant 24 : i32
  %d = alg.tensor output "d" [%c256, %c24] major 1 : <i32, 2>
  alg.launch attributes {schedule = {order = 2, order_axis = 0}} {
    tile.for_each (%c0, %c0) to (%c256, %c24) step [64, 8] limits (%c256, %c24) {
    ^bb0(%row: i32, %column: i32):
      tile.map [%row, %column] shape [64, 8] vectors [1, 1] blocks [1, 1] {
      ^bb0(%m: i32, %n: i32):
        tile.store %m, %d[%m, %n] : i32, <i32, 2>
      }
    }
  }
}

// One loop deals the tiles of all ragged groups. The host counts work by the limits alone.
// CHECK-LABEL: alg.kernel "ragged"
// CHECK-NOT:   alg.load
// CHECK:       %number, %count = tile.worker
// CHECK:       %table, %total = tile.group_table of %M
// CHECK-NEXT:  ^bb0(%[[E:.*]]: i32):
// CHECK:         alg.load %rows[%[[E]]]
// CHECK:         tile.count
// CHECK:       scf.for %[[TILE:.*]] = %number to %total step %count
// CHECK-NEXT:    %group, %place = tile.find_group %[[TILE]] in %table
// CHECK:         arith.divui %place
// CHECK-NOT:   scf.for
alg.kernel "ragged" {
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %rows = alg.tensor input "rows" [%M] major 0 : <i32, 1>
  %d = alg.tensor output "d" [%M, %M] major 1 : <i32, 2>
  alg.launch {
    scf.for %e = %c0 to %M step %c1 : i32 {
      %end = alg.load %rows[%e] : <i32, 1> -> i32
      tile.for_each (%c0, %c0) to (%end, %M) step [64, 8] limits (%M, %M) {
      ^bb0(%row: i32, %column: i32):
        tile.map [%row, %column] shape [64, 8] vectors [1, 1] blocks [1, 1] {
        ^bb0(%m: i32, %n: i32):
          tile.store %m, %d[%m, %n] : i32, <i32, 2>
        }
      }
    }
  }
}
