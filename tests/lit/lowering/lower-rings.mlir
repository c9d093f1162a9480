// RUN: octile-opt %s --lower-rings | FileCheck %s \
// RUN:   --implicit-check-not='{{pipe.(ring|produce|consume|release|address)}}'

!operand = !tile.operand<64, e4m3>

// A stage is full after each producer, and empty after each consuming warp. Producers start on the
// other parity, so that they pass the fresh barriers.
// CHECK-LABEL: alg.kernel "ring"
// CHECK:       %[[MEMORY:.*]] = sm90.alloc "a" bytes 24576 alignment 1024
// CHECK:       %[[FULL:.*]] = pipe.barriers "full" count 3 arrivals 2
// CHECK:       %[[EMPTY:.*]] = pipe.barriers "empty" count 3 arrivals 8
// CHECK:       pipe.role "consumer"
// CHECK-NOT:     sm90.variable %c1_
// CHECK:         %[[AWAITED:.*]] = arith.addi {{.*}}%[[FULL]]
// CHECK:         sm90.barrier_wait %[[AWAITED]]
// CHECK:         sm90.load_shared
// CHECK:         sm90.sync_warp
// CHECK:         %[[RELEASED:.*]] = arith.addi {{.*}}%[[EMPTY]]
// CHECK:         sm90.barrier_arrive %[[RELEASED]]{{$}}
// CHECK:       pipe.role "loader"
// CHECK:         sm90.variable %c1_
// CHECK:         %[[AWAITED:.*]] = arith.addi {{.*}}%[[EMPTY]]
// CHECK:         sm90.barrier_wait %[[AWAITED]]
// CHECK:         sm90.barrier_arrive %{{.*}} expect %c8192
// CHECK-NOT:     sm90.barrier_wait
// CHECK:       pipe.role "scale warp"
// CHECK:         sm90.barrier_wait
// CHECK:         sm90.sync_warp
// CHECK:         sm90.elect
// CHECK:           sm90.barrier_arrive %{{[0-9]+$}}
alg.kernel "ring" {
  alg.launch {
    %ring = pipe.ring stages 3 sharers 1 [!operand] names ["a"]
    pipe.role "consumer" warps 8 {
      %stage, %x = pipe.consume %ring : !operand
      %address = pipe.address %x : !operand
      %word = sm90.load_shared %address bytes 4 : i32
      pipe.release %stage
    }
    pipe.role "loader" warps 1 solo {
      pipe.produce %ring bytes 8192 {
      ^bb0(%barrier: i32, %buffer: !operand):
      }
    }
    pipe.role "scale warp" warps 1 {
      pipe.produce %ring bytes 0 {
      ^bb0(%barrier: i32, %buffer: !operand):
      }
    }
  }
}

// Consumers release a shared stage in both CTAs, and a loader outlives all that they signal.
// CHECK-LABEL: alg.kernel "shared_ring"
// CHECK:       pipe.barriers "empty" count 3 arrivals 8
// CHECK:       pipe.role "consumer"
// CHECK:         sm90.barrier_arrive %{{.*}} rank
// CHECK:       pipe.role "loader"
// CHECK:         sm90.barrier_arrive %{{.*}} expect
// CHECK:         scf.for %{{.*}} to %c3_
// CHECK:           sm90.barrier_wait
alg.kernel "shared_ring" {
  alg.launch {
    %ring = pipe.ring stages 3 sharers 2 [!operand] names ["a"]
    pipe.role "consumer" warps 4 {
      %stage, %x = pipe.consume %ring : !operand
      %address = pipe.address %x : !operand
      %word = sm90.load_shared %address bytes 4 : i32
      pipe.release %stage
    }
    pipe.role "loader" warps 1 solo {
      pipe.produce %ring bytes 8192 {
      ^bb0(%barrier: i32, %buffer: !operand):
      }
    }
  }
}

// An arrival does not wait for earlier loads, so a release depends on the scales that were read.
// CHECK-LABEL: alg.kernel "scales_are_loaded_first"
// CHECK:       %[[SCALE:.*]] = sm90.load_shared
// CHECK:       %[[BITS:.*]] = arith.bitcast %[[SCALE]]
// CHECK:       arith.andi %[[BITS]]
// CHECK:       sm90.pin
// CHECK:       %[[NOTHING:.*]] = arith.bitcast
// CHECK:       %[[BARRIER:.*]] = arith.addi %{{.*}}, %[[NOTHING]]
// CHECK:       sm90.barrier_arrive %[[BARRIER]]
!scales = !tile.scales<[1, 64, 1] by [128, 1, 64]>
alg.kernel "scales_are_loaded_first" {
  alg.launch {
    %ring = pipe.ring stages 3 sharers 1 [!scales] names ["sa"]
    pipe.role "consumer" warps 4 {
      %stage, %x = pipe.consume %ring : !scales
      %address = pipe.address %x : !scales
      %scale = sm90.load_shared %address bytes 4 : f32
      pipe.release %stage
    }
    pipe.role "loader" warps 1 solo {
      pipe.produce %ring bytes 256 {
      ^bb0(%barrier: i32, %buffer: !scales):
      }
    }
  }
}
