// RUN: octile-opt %s --form-clusters | FileCheck %s

!lhs = !tile.operand<64, e4m3>
!rhs = !tile.operand<8, e4m3>
!sum = !tile.fragment<64, 8>

// Two CTAs side by side along the rows share the operand that lies along the columns.
// CHECK-LABEL: alg.kernel "along_rows"
// CHECK:       tile.for_each {{.*}} step [128, 8]
// CHECK-NEXT:  ^bb0(%[[FIRST:.*]]: i32, %[[COLUMN:.*]]: i32):
// CHECK:         %[[RANK:.*]] = tile.rank
// CHECK:         %[[OFFSET:.*]] = arith.muli %[[RANK]], %c64
// CHECK:         %[[ROW:.*]] = arith.addi %[[FIRST]], %[[OFFSET]]
// CHECK:         tile.fetch %a[%[[ROW]], %{{.*}}] box [64, 128] :
// CHECK:         tile.fetch %b[%[[COLUMN]], %{{.*}}] box [8, 128] multicast
// CHECK:         tile.map[%[[ROW]], %[[COLUMN]]]
alg.kernel "along_rows" {
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %c128 = arith.constant 128 : i32
  %a = alg.tensor input "a" [%M, %M] major 1 : <e4m3, 2>
  %b = alg.tensor input "b" [%M, %M] major 1 : <e4m3, 2>
  %d = alg.tensor output "d" [%M, %M] major 1 : <f32, 2>
  alg.launch attributes {schedule = {cluster = 2, cluster_axis = 0}} {
    tile.for_each (%c0, %c0) to (%M, %M) step [64, 8] limits (%M, %M) {
    ^bb0(%row: i32, %column: i32):
      %zero = tile.zero : !sum
      %total = scf.for %k = %c0 to %M step %c128 iter_args(%acc = %zero) -> !sum : i32 {
        %x = tile.fetch %a[%row, %k] box [64, 128] : <e4m3, 2> -> !lhs
        %y = tile.fetch %b[%column, %k] box [8, 128] : <e4m3, 2> -> !rhs
        %pending = tile.issue %x, %y at [0, 0, 0] depth 128 : !lhs, !rhs -> <64, 8>
        %partial = tile.wait %pending : <64, 8> -> !sum
        %next = tile.promote %acc, %partial : !sum
        scf.yield %next : !sum
      }
      tile.map [%row, %column] shape [64, 8] vectors [1, 4] blocks [1, 1] (%total : !sum) {
      ^bb0(%m: i32, %n: i32, %value: f32):
        tile.store %value, %d[%m, %n] : f32, <f32, 2>
      }
    }
  }
}

// CHECK-LABEL: alg.kernel "along_columns"
// CHECK:       tile.for_each {{.*}} step [64, 32]
// CHECK:         tile.fetch %a[{{.*}}] box [64, 128] multicast
// CHECK:         tile.fetch %b[{{.*}}] box [8, 128] :
alg.kernel "along_columns" {
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %c128 = arith.constant 128 : i32
  %a = alg.tensor input "a" [%M, %M] major 1 : <e4m3, 2>
  %b = alg.tensor input "b" [%M, %M] major 1 : <e4m3, 2>
  alg.launch attributes {schedule = {cluster = 4, cluster_axis = 1}} {
    tile.for_each (%c0, %c0) to (%M, %M) step [64, 8] limits (%M, %M) {
    ^bb0(%row: i32, %column: i32):
      %zero = tile.zero : !sum
      %total = scf.for %k = %c0 to %M step %c128 iter_args(%acc = %zero) -> !sum : i32 {
        %x = tile.fetch %a[%row, %k] box [64, 128] : <e4m3, 2> -> !lhs
        %y = tile.fetch %b[%column, %k] box [8, 128] : <e4m3, 2> -> !rhs
        %pending = tile.issue %x, %y at [0, 0, 0] depth 128 : !lhs, !rhs -> <64, 8>
        %partial = tile.wait %pending : <64, 8> -> !sum
        %next = tile.promote %acc, %partial : !sum
        scf.yield %next : !sum
      }
    }
  }
}
