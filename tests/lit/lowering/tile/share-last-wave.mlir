// RUN: octile-opt %s --share-last-wave | FileCheck %s

!lhs = !tile.operand<64, e4m3>
!rhs = !tile.operand<8, e4m3>
!sum = !tile.fragment<64, 8>

// There is a slot for each of 10 CTAs: 64 x 8 sums, and a line for each of four warps' flags.
// The loop over the sum stays one loop, whose bounds now depend on the turn.
// CHECK-LABEL: alg.kernel "shared"
// CHECK:       %[[SLOTS:.*]] = alg.tensor workspace "workspace.0"[%c10_i32, %c640_i32]
// CHECK:       alg.launch
// CHECK:       %[[WORK:.*]] = arith.minsi %{{[0-9]+}}, %c10_i32
// CHECK-NEXT:  %number, %count = tile.worker of %[[WORK]]
// CHECK:       scf.for %{{.*}} = %number to %{{[0-9]+}} step %count
// CHECK:         %[[OWN:.*]] = scf.for %{{.*}} = %{{[0-9]+}} to %{{[0-9]+}} step %c128
// CHECK:           tile.wait
// CHECK-NOT:     tile.issue
// CHECK:         scf.if
// CHECK:           %[[ALL:.*]] = scf.for %[[OTHER:.*]] = %{{.*}} to %number step %c1_i32{{.*}} iter_args(%[[SO_FAR:.*]] = %[[OWN]])
// CHECK-NEXT:        tile.collect %[[SO_FAR]] from %[[SLOTS]][%[[OTHER]]]
// CHECK:           tile.map{{.*}} (%[[ALL]] :
// CHECK:         } else {
// CHECK-NEXT:      tile.deposit %[[OWN]] in %[[SLOTS]][%number]
alg.kernel "shared" {
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %c128 = arith.constant 128 : i32
  %a = alg.tensor input "a" [%M, %M] major 1 : <e4m3, 2>
  %b = alg.tensor input "b" [%M, %M] major 1 : <e4m3, 2>
  %d = alg.tensor output "d" [%M, %M] major 1 : <f32, 2>
  alg.launch attributes {schedule = {stream = 1, sms = 10, promote = 128}} {
    %number, %count = tile.worker of %M
    scf.for %row = %number to %M step %count : i32 {
      %zero = tile.zero : !sum
      %total = scf.for %k = %c0 to %M step %c128 iter_args(%acc = %zero) -> !sum : i32 {
        %x = tile.fetch %a[%row, %k] box [64, 128] : <e4m3, 2> -> !lhs
        %y = tile.fetch %b[%c0, %k] box [8, 128] : <e4m3, 2> -> !rhs
        %pending = tile.issue %x, %y at [0, 0, 0] depth 128 : !lhs, !rhs -> <64, 8>
        %partial = tile.wait %pending : <64, 8> -> !sum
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

// A worker is a cluster, and each of its CTAs has a slot. A sum is cut only where it is promoted.
// CHECK-LABEL: alg.kernel "clusters"
// CHECK:       alg.tensor workspace "workspace.0"[%c10_i32,
// CHECK:       %[[WORK:.*]] = arith.minsi %{{[0-9]+}}, %c5_i32
// CHECK-NEXT:  tile.worker of %[[WORK]]
// CHECK:       %[[CUT:.*]] = arith.muli %{{.*}}, %c512_i32
// CHECK:       %[[LOWER:.*]] = arith.maxsi %[[CUT]],
// CHECK:       scf.for %{{.*}} = %[[LOWER]] to %{{.*}} step %c128
// CHECK:       } else {
// CHECK-DAG:     %[[FIRST:.*]] = arith.muli %number, %c2_i32
// CHECK-DAG:     %[[RANK:.*]] = tile.rank
// CHECK:         %[[SLOT:.*]] = arith.addi %[[FIRST]], %[[RANK]]
// CHECK:         tile.deposit %{{.*}}[%[[SLOT]]]
alg.kernel "clusters" {
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %c128 = arith.constant 128 : i32
  %a = alg.tensor input "a" [%M, %M] major 1 : <e4m3, 2>
  %b = alg.tensor input "b" [%M, %M] major 1 : <e4m3, 2>
  %d = alg.tensor output "d" [%M, %M] major 1 : <f32, 2>
  alg.launch attributes {schedule = {stream = 1, sms = 11, cluster = 2, promote = 512}} {
    %number, %count = tile.worker of %M
    scf.for %row = %number to %M step %count : i32 {
      %zero = tile.zero : !sum
      %total = scf.for %k = %c0 to %M step %c128 iter_args(%acc = %zero) -> !sum : i32 {
        %x = tile.fetch %a[%row, %k] box [64, 128] : <e4m3, 2> -> !lhs
        %y = tile.fetch %b[%c0, %k] box [8, 128] : <e4m3, 2> -> !rhs
        %pending = tile.issue %x, %y at [0, 0, 0] depth 128 : !lhs, !rhs -> <64, 8>
        %partial = tile.wait %pending : <64, 8> -> !sum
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
