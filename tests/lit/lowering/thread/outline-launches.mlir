// RUN: octile-opt %s --outline-launches | FileCheck %s --implicit-check-not='{{alg.launch|tile.worker}}'

// The host computes the work and the parameters. A tensor's addresses share one, with the strictest
// alignment, and arithmetic on sizes is copied in.
// CHECK:      %[[WORK:.*]] = arith.muli %M, %M
// CHECK:      %[[ADDRESS:.*]] = thread.address %d alignment 16
// CHECK-NOT:  thread.address
// CHECK:      %[[STRIDE:.*]] = thread.stride %d axis 0
// CHECK:      thread.launch "octile_fill_0_0" work %[[WORK]](%[[ADDRESS]], %[[STRIDE]], %M : i64, i64, i32)
// CHECK-SAME:   cluster = 2 : i64, dependent, occupancy = 1 : i64, sharedBytes = 64 : i64, threads = 128
// CHECK-NEXT: ^bb0(%[[D:.*]]: i64, %{{.*}}: i64, %[[SIZE:.*]]: i32):
// CHECK:        %[[TWICE:.*]] = arith.addi %[[SIZE]], %[[SIZE]]
// CHECK:        %[[CTA:.*]] = thread.special cta{{$}}
// CHECK:        %[[WORKER:.*]] = arith.divui %[[CTA]], %c2_
// CHECK:        thread.store_global %[[D]] bytes 4, %[[WORKER]]
// CHECK:        thread.store_global %{{.*}} bytes 4, %[[TWICE]]
alg.kernel "fill" {
  %M = alg.size "M"
  %twice = arith.addi %M, %M : i32
  %d = alg.tensor output "d" [%M, %M] major 1 : <i32, 2>
  alg.launch attributes {schedule = {
      cluster = 2, dependent = 1, threads = 128, shared_bytes = 64}} {
    %work = arith.muli %M, %M : i32
    %number, %count = tile.worker of %work
    %loose = thread.address %d alignment 4 : <i32, 2>
    %strict = thread.address %d alignment 16 : <i32, 2>
    %stride = thread.stride %d axis 0 : <i32, 2>
    %second = arith.addi %strict, %stride : i64
    thread.store_global %loose bytes 4, %number : i32
    thread.store_global %second bytes 4, %twice : i32
  }
}
