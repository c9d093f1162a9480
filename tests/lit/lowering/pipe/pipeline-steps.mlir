// RUN: octile-opt %s --pipeline-steps | FileCheck %s

!lhs = !tile.operand<64, e4m3>
!rhs = !tile.operand<8, e4m3>
!sum = !tile.fragment<64, 8>

// The steps that are left over keep the old loop.
// CHECK-LABEL:   alg.kernel "unrolled"
// CHECK:         %[[MOST:.*]] = scf.for %{{.*}} to %[[MIDDLE:.*]] step %c384
// CHECK-COUNT-3:   pipe.consume
// CHECK-NOT:       pipe.consume
// CHECK:         scf.for %{{.*}} = %[[MIDDLE]] to %M step %c128{{.*}} = %[[MOST]])
// CHECK:           pipe.consume
// CHECK-NOT:       pipe.consume
alg.kernel "unrolled" {
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %c128 = arith.constant 128 : i32
  %d = alg.tensor output "d" [%M, %M] major 1 : <f32, 2>
  alg.launch attributes {schedule = {unroll = 3}} {
    %ring = pipe.ring stages 4 sharers 1 [!lhs, !rhs] names ["a", "b"]
    pipe.role "consumer" warps 4 {
      %zero = tile.zero : !sum
      %total = scf.for %k = %c0 to %M step %c128 iter_args(%acc = %zero) -> !sum : i32 {
        %stage, %x, %y = pipe.consume %ring : !lhs, !rhs
        %pending = tile.issue %x, %y at [0, 0, 0] depth 128 : !lhs, !rhs -> <64, 8>
        %partial = tile.wait %pending : <64, 8> -> !sum
        pipe.release %stage
        %next = tile.promote %acc, %partial : !sum
        scf.yield %next : !sum
      }
      tile.map [%c0, %c0] shape [64, 8] vectors [1, 4] blocks [1, 1] (%total : !sum) {
      ^bb0(%m: i32, %n: i32, %value: f32):
        tile.store %value, %d[%m, %n] : f32, <f32, 2>
      }
    }
  }
}

// The second product starts before the first is promoted, and none is in flight on the back edge.
// A fixed length that the factor divides needs no second loop.
// CHECK-LABEL: alg.kernel "two_partials"
// CHECK:       scf.for {{.*}} step %c256
// CHECK:         %[[FIRST:.*]] = tile.issue {{.*}} depth 128 :
// CHECK-NOT:     tile.wait
// CHECK:         %[[SECOND:.*]] = tile.issue {{.*}} depth 128 slot 1 :
// CHECK-NEXT:    tile.wait %[[FIRST]]
// CHECK:         tile.promote
// CHECK:         tile.wait %[[SECOND]]
// CHECK:         scf.yield
// CHECK-NOT:   scf.for
alg.kernel "two_partials" {
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %c128 = arith.constant 128 : i32
  %d = alg.tensor output "d" [%M, %M] major 1 : <f32, 2>
  %c512 = arith.constant 512 : i32
  alg.launch attributes {schedule = {unroll = 2, partials = 2}} {
    %ring = pipe.ring stages 4 sharers 1 [!lhs, !rhs] names ["a", "b"]
    pipe.role "consumer" warps 4 {
      %zero = tile.zero : !sum
      %total = scf.for %k = %c0 to %c512 step %c128 iter_args(%acc = %zero) -> !sum : i32 {
        %stage, %x, %y = pipe.consume %ring : !lhs, !rhs
        %pending = tile.issue %x, %y at [0, 0, 0] depth 128 : !lhs, !rhs -> <64, 8>
        %partial = tile.wait %pending : <64, 8> -> !sum
        pipe.release %stage
        %next = tile.promote %acc, %partial : !sum
        scf.yield %next : !sum
      }
      tile.map [%c0, %c0] shape [64, 8] vectors [1, 4] blocks [1, 1] (%total : !sum) {
      ^bb0(%m: i32, %n: i32, %value: f32):
        tile.store %value, %d[%m, %n] : f32, <f32, 2>
      }
    }
  }
}

// The last step leaves the loop, and the first chunk is stored under the second one's product.
// CHECK-LABEL: alg.kernel "overlapped"
// CHECK:       scf.for %{{.*}} to %c384
// CHECK:         scf.yield
// CHECK:       %[[LEFT:.*]] = tile.promote
// CHECK-NEXT:  %[[PENDING:.*]] = tile.issue {{.*}} at [0, 0, 8]
// CHECK-NEXT:  tile.map{{.*}} (%[[LEFT]] :
// CHECK:       tile.wait %[[PENDING]]
// CHECK:       %[[RIGHT:.*]] = tile.promote
// CHECK-NEXT:  tile.map{{.*}} (%[[RIGHT]] :
alg.kernel "overlapped" {
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %c128 = arith.constant 128 : i32
  %d = alg.tensor output "d" [%M, %M] major 1 : <f32, 2>
  %c8 = arith.constant 8 : i32
  %c512 = arith.constant 512 : i32
  alg.launch attributes {schedule = {overlap = 1}} {
    %ring = pipe.ring stages 4 sharers 1 [!lhs, !lhs] names ["a", "b"]
    pipe.role "consumer" warps 4 {
      %zero = tile.zero : !sum
      %left, %right = scf.for %k = %c0 to %c512 step %c128
          iter_args(%first = %zero, %second = %zero) -> (!sum, !sum) : i32 {
        %stage, %x, %y = pipe.consume %ring : !lhs, !lhs
        %p = tile.issue %x, %y at [0, 0, 0] depth 128 : !lhs, !lhs -> <64, 8>
        %u = tile.wait %p : <64, 8> -> !sum
        %next_first = tile.promote %first, %u : !sum
        %q = tile.issue %x, %y at [0, 0, 8] depth 128 : !lhs, !lhs -> <64, 8>
        %v = tile.wait %q : <64, 8> -> !sum
        pipe.release %stage
        %next_second = tile.promote %second, %v : !sum
        scf.yield %next_first, %next_second : !sum, !sum
      }
      tile.map [%c0, %c0] shape [64, 8] vectors [1, 4] blocks [1, 1] (%left : !sum) {
      ^bb0(%m: i32, %n: i32, %value: f32):
        tile.store %value, %d[%m, %n] : f32, <f32, 2>
      }
      tile.map [%c0, %c8] shape [64, 8] vectors [1, 4] blocks [1, 1] (%right : !sum) {
      ^bb0(%m: i32, %n: i32, %value: f32):
        tile.store %value, %d[%m, %n] : f32, <f32, 2>
      }
    }
  }
}
