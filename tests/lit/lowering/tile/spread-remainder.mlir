// RUN: octile-opt %s --spread-remainder | FileCheck %s

!lhs = !tile.operand<64, e4m3>
!rhs = !tile.operand<64, e4m3>
!sum = !tile.fragment<64, 64>

// 72 columns are one tile of 64 with a tail of 8. One wider product feeds two sums and two maps.
// CHECK: tile.for_each {{.*}} to (%M, %c64{{.*}}) step [64, 64] limits (%M, %c64
// CHECK:   %[[SUMS:.*]]:2 = scf.for {{.*}} -> (!tile.fragment<64, 64>, !tile.fragment<64, 8>)
// CHECK:     tile.fetch %b{{.*}} tail {{.*}} -> !tile.operand<72, e4m3>
// CHECK:     %[[WIDE:.*]] = tile.wait %{{.*}} : <64, 72>
// CHECK-DAG: tile.slice %[[WIDE]] from 0 : <64, 72> -> <64, 64>
// CHECK-DAG: tile.slice %[[WIDE]] from 64 : <64, 72> -> <64, 8>
// CHECK:   tile.map{{.*}} shape [64, 64] {{.*}} (%[[SUMS]]#0 :
// CHECK:   tile.map{{.*}} shape [64, 8] {{.*}} (%[[SUMS]]#1 :
alg.kernel "spread" {
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %c128 = arith.constant 128 : i32
  %a = alg.tensor input "a" [%M, %M] major 1 : <e4m3, 2>
  %b = alg.tensor input "b" [%M, %M] major 1 : <e4m3, 2>
  %d = alg.tensor output "d" [%M, %M] major 1 : <f32, 2>
  %c72 = arith.constant 72 : i32
  alg.launch attributes {schedule = {
      rows = 64, columns = 64, consumers = 1, chunk = 64, spread = 8}} {
    tile.for_each (%c0, %c0) to (%M, %c72) step [64, 64] limits (%M, %c72) {
    ^bb0(%row: i32, %column: i32):
      %zero = tile.zero : !sum
      %total = scf.for %k = %c0 to %M step %c128 iter_args(%acc = %zero) -> !sum : i32 {
        %x = tile.fetch %a[%row, %k] box [64, 128] : <e4m3, 2> -> !lhs
        %y = tile.fetch %b[%column, %k] box [64, 128] : <e4m3, 2> -> !rhs
        %pending = tile.issue %x, %y at [0, 0, 0] depth 128 : !lhs, !rhs -> <64, 64>
        %partial = tile.wait %pending : <64, 64> -> !sum
        %next = tile.promote %acc, %partial : !sum
        scf.yield %next : !sum
      }
      tile.map [%row, %column] shape [64, 64] vectors [1, 4] blocks [1, 1] (%total : !sum) {
      ^bb0(%m: i32, %n: i32, %value: f32):
        tile.store %value, %d[%m, %n] : f32, <f32, 2>
      }
    }
  }
}
