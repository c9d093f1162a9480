// RUN: octile-opt %s --skip-idle-rows | FileCheck %s --implicit-check-not=tile.wanted

!lhs = !tile.operand<64, e4m3>
!rhs = !tile.operand<8, e4m3>
!sum = !tile.fragment<64, 8>

// An idle consumer still takes each stage and hands it back, so that the ring keeps turning.
// CHECK:      %[[WANTED:.*]] = arith.cmpi
// CHECK:      scf.if %[[WANTED]] {
// CHECK:        tile.issue
// CHECK:        tile.map
// CHECK:      } else {
// CHECK:        scf.for %{{.*}} = %c0{{.*}} to %M step %c128
// CHECK-NEXT:     %[[STAGE:.*]], %{{.*}} = pipe.consume
// CHECK-NEXT:     pipe.release %[[STAGE]]
// CHECK-NEXT:   }
// CHECK-NEXT: }
alg.kernel "skip" {
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %c128 = arith.constant 128 : i32
  %d = alg.tensor output "d" [%M, %M] major 1 : <f32, 2>
  alg.launch {
    %ring = pipe.ring stages 4 sharers 1 [!lhs, !rhs] names ["a", "b"]
    pipe.role "consumer" warps 4 {
      scf.for %row = %c0 to %M step %c128 : i32 {
        %consumer = tile.consumer
        %wanted = arith.cmpi slt, %consumer, %M : i32
        tile.wanted %wanted
        %zero = tile.zero : !sum
        %total = scf.for %k = %c0 to %M step %c128 iter_args(%acc = %zero) -> !sum : i32 {
          %stage, %x, %y = pipe.consume %ring : !lhs, !rhs
          %pending = tile.issue %x, %y at [0, 0, 0] depth 128 : !lhs, !rhs -> <64, 8>
          %partial = tile.wait %pending : <64, 8> -> !sum
          pipe.release %stage
          %next = tile.promote %acc, %partial : !sum
          scf.yield %next : !sum
        }
        tile.map [%row, %c0] shape [64, 8] vectors [1, 4] blocks [1, 1] (%total : !sum) {
        ^bb0(%m: i32, %n: i32, %value: f32):
          tile.store %value, %d[%m, %n] : f32, <f32, 2>
        }
      }
    }
  }
}
