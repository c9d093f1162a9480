// RUN: octile-opt %s --join-launches | FileCheck %s --implicit-check-not=sm90.grid_

// The part with fewer tiles gets the first CTAs, and the grid waits once.
// CHECK-LABEL: alg.kernel "three"
// CHECK:       alg.launch
// CHECK:         %[[WORK:.*]] = arith.addi %Few, %Many
// CHECK:         %[[NUMBER:.*]], %[[COUNT:.*]] = tile.worker of %[[WORK]]
// CHECK:         %[[START:.*]] = arith.remui %Few, %[[COUNT]]
// CHECK:         %[[AHEAD:.*]] = arith.subi %[[NUMBER]], %[[START]]
// CHECK:         %[[OWN:.*]] = arith.select %{{.*}}, %{{.*}}, %[[AHEAD]]
// CHECK:         sm90.grid_wait
// CHECK:         scf.for %{{.*}} = %[[OWN]] to %Many step %[[COUNT]]
// CHECK:         scf.for %{{.*}} = %[[NUMBER]] to %Few step %[[COUNT]]
// CHECK:       alg.launch
// CHECK:         tile.worker of %Few
alg.kernel "three" hints {Few = 2, Many = 100} {
  %Few = alg.size "Few"
  %Many = alg.size "Many"
  alg.launch {
    %number, %count = tile.worker of %Many
    sm90.grid_wait
    scf.for %tile = %number to %Many step %count : i32 { thread.sync_warp }
  }
  alg.launch attributes {joined} {
    %number, %count = tile.worker of %Few
    sm90.grid_wait
    scf.for %tile = %number to %Few step %count : i32 { thread.sync_warp }
  }
  alg.launch {
    %number, %count = tile.worker of %Few
  }
}
