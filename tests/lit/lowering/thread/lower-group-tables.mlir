// RUN: octile-opt %s --lower-group-tables | FileCheck %s \
// RUN:   --implicit-check-not='{{tile.group_table|tile.find_group|alg.load}}'

// The first role builds the table, and the other only waits for it. Four slots take three
// comparisons, and a fourth load for the start of the one that is found.
// CHECK-LABEL:   alg.kernel "few"
// CHECK:         thread.alloc "groups" bytes 32
// CHECK:         %[[READY:.*]] = pipe.barriers "counted" count 1 arrivals 4
// CHECK:         pipe.role "consumer"
// CHECK:           thread.load_global
// CHECK-COUNT-5:   thread.shuffle index
// CHECK:           thread.sync_threads 1 threads 128
// CHECK:           thread.barrier_arrive %[[READY]]
// CHECK:           thread.barrier_wait %[[READY]]
// CHECK:         pipe.role "loader"
// CHECK-NOT:       thread.load_global
// CHECK:           thread.barrier_wait %[[READY]]
// CHECK:           scf.for
// CHECK-COUNT-4:     thread.load_shared
// CHECK-NOT:         {{thread.load|thread.shuffle|scf.for}}
// CHECK:             sm90.tma_wait
alg.kernel "few" {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c3 = arith.constant 3 : i32
  %tiles = alg.tensor input "tiles" [%c3] major 0 : <i32, 1>
  alg.launch {
    pipe.role "consumer" warps 4 {
      %table, %total = tile.group_table of %c3 {
      ^bb0(%e: i32):
        %count = alg.load %tiles[%e] : <i32, 1> -> i32
        tile.count %count
      }
    }
    pipe.role "loader" warps 1 solo {
      %table, %total = tile.group_table of %c3 {
      ^bb0(%e: i32):
        %count = alg.load %tiles[%e] : <i32, 1> -> i32
        tile.count %count
      }
      scf.for %tile = %c0 to %total step %c1 : i32 {
        %group, %place = tile.find_group %tile in %table
        sm90.arrive_expecting %group bytes %place
        sm90.tma_wait 0
      }
    }
  }
}

// A lone role needs no mbarrier, and a whole warp compares all the slots at once. Any number of
// groups may share a slot, so a search ends in a loop.
// CHECK-LABEL:   alg.kernel "any_number"
// CHECK:         thread.alloc "groups" bytes 1032
// CHECK-NOT:     pipe.barriers
// CHECK:         %[[MEMBERS:.*]] = arith.ceildivsi %E, %c256
// CHECK:         scf.for %{{.*}} to %[[MEMBERS]]
// CHECK-COUNT-4:   thread.load_global
// CHECK-COUNT-2: thread.sync_threads 1 threads 64
// CHECK:         thread.redux max
// CHECK:         %[[OTHERS:.*]] = arith.subi %[[MEMBERS]], %c1_
// CHECK:         scf.for %{{.*}} to %[[OTHERS]]
// CHECK:           thread.load_global
alg.kernel "any_number" {
  %E = alg.size "E"
  %tiles = alg.tensor input "tiles" [%E] major 0 : <i32, 1>
  alg.launch {
    pipe.role "worker" warps 2 {
      %table, %total = tile.group_table of %E {
      ^bb0(%e: i32):
        %count = alg.load %tiles[%e] : <i32, 1> -> i32
        tile.count %count
      }
      %group, %place = tile.find_group %E in %table
      sm90.arrive_expecting %group bytes %place
    }
  }
}
