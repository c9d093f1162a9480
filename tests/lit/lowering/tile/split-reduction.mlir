// RUN: octile-opt %s --split-reduction | FileCheck %s

!lhs = !tile.operand<64, e4m3>
!rhs = !tile.operand<8, e4m3>
!sum = !tile.fragment<64, 8>

// Each CTA takes a run of steps, and a map runs only in the warps that own its sums.
// CHECK-LABEL: alg.kernel "three_ways"
// CHECK:       tile.rank
// CHECK:       %[[PART:.*]] = scf.for %{{.*}} = %{{[0-9]+}} to %{{[0-9]+}} step %c128
// CHECK:       %[[OWNED:.*]], %[[SUM:.*]] = tile.combine %[[PART]] owners 3
// CHECK:       scf.if %[[OWNED]]
// CHECK-NEXT:    tile.map{{.*}} (%[[SUM]] :
alg.kernel "three_ways" {
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %c128 = arith.constant 128 : i32
  %a = alg.tensor input "a" [%M, %M] major 1 : <e4m3, 2>
  %b = alg.tensor input "b" [%M, %M] major 1 : <e4m3, 2>
  %d = alg.tensor output "d" [%M, %M] major 1 : <f32, 2>
  alg.launch attributes {schedule = {split = 3}} {
    %zero = tile.zero : !sum
    %total = scf.for %k = %c0 to %M step %c128 iter_args(%acc = %zero) -> !sum : i32 {
      %x = tile.fetch %a[%c0, %k] box [64, 128] : <e4m3, 2> -> !lhs
      %y = tile.fetch %b[%c0, %k] box [8, 128] : <e4m3, 2> -> !rhs
      %next = tile.mma %acc, %x, %y at [0, 0] fine [] : !sum, !lhs, !rhs
      scf.yield %next : !sum
    }
    tile.map [%c0, %c0] shape [64, 8] vectors [1, 4] blocks [1, 1] (%total : !sum) {
    ^bb0(%m: i32, %n: i32, %value: f32):
      tile.store %value, %d[%m, %n] : f32, <f32, 2>
    }
  }
}

// Warps that reduce a block together must be in one CTA.
// CHECK-LABEL: alg.kernel "tall_blocks"
// CHECK:       tile.combine %{{.*}} owners 1
alg.kernel "tall_blocks" {
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %c128 = arith.constant 128 : i32
  %a = alg.tensor input "a" [%M, %M] major 1 : <e4m3, 2>
  %b = alg.tensor input "b" [%M, %M] major 1 : <e4m3, 2>
  %d = alg.tensor output "d" [%M, %M] major 1 : <f32, 2>
  alg.launch attributes {schedule = {split = 2}} {
    %zero = tile.zero : !sum
    %total = scf.for %k = %c0 to %M step %c128 iter_args(%acc = %zero) -> !sum : i32 {
      %x = tile.fetch %a[%c0, %k] box [64, 128] : <e4m3, 2> -> !lhs
      %y = tile.fetch %b[%c0, %k] box [8, 128] : <e4m3, 2> -> !rhs
      %next = tile.mma %acc, %x, %y at [0, 0] fine [] : !sum, !lhs, !rhs
      scf.yield %next : !sum
    }
    tile.map [%c0, %c0] shape [64, 8] vectors [1, 4] blocks [64, 1] (%total : !sum) {
    ^bb0(%m: i32, %n: i32, %value: f32):
      tile.store %value, %d[%m, %n] : f32, <f32, 2>
    }
  }
}
