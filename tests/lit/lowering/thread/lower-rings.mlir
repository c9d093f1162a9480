// RUN: octile-opt %s --lower-rings | FileCheck %s \
// RUN:   --implicit-check-not='{{pipe.(ring|produce|consume|release|address)}}'

!operand = !tile.operand<64, e4m3>

// A stage is full after each producer, and empty after each consuming warp. Producers start on the
// other parity, so that they pass the fresh barriers.
// CHECK-LABEL: alg.kernel "ring"
// CHECK:       %[[MEMORY:.*]] = thread.alloc "a" bytes 24576 alignment 1024
// CHECK:       %[[FULL:.*]] = pipe.barriers "full" count 3 arrivals 2
// CHECK:       %[[EMPTY:.*]] = pipe.barriers "empty" count 3 arrivals 8
// CHECK:       pipe.role "consumer"
// CHECK-NOT:     thread.variable %c1_
// CHECK:         %[[AWAITED:.*]] = arith.addi {{.*}}%[[FULL]]
// CHECK:         thread.barrier_wait %[[AWAITED]]
// CHECK:         thread.load_shared
// CHECK:         thread.sync_warp
// CHECK:         %[[RELEASED:.*]] = arith.addi {{.*}}%[[EMPTY]]
// CHECK:         thread.barrier_arrive %[[RELEASED]]{{$}}
// CHECK:       pipe.role "loader"
// CHECK:         thread.variable %c1_
// CHECK:         %[[AWAITED:.*]] = arith.addi {{.*}}%[[EMPTY]]
// CHECK:         thread.barrier_wait %[[AWAITED]]
// CHECK:         sm90.arrive_expecting %{{.*}} bytes %c8192
// CHECK-NOT:     thread.barrier_wait
// CHECK:       pipe.role "scale warp"
// CHECK:         thread.barrier_wait
// CHECK:         thread.sync_warp
// CHECK:         sm90.elect
// CHECK:           thread.barrier_arrive %{{[0-9]+$}}
alg.kernel "ring" {
  alg.launch {
    %ring = pipe.ring stages 3 sharers 1 [!operand] names ["a"]
    pipe.role "consumer" warps 8 {
      %stage, %x = pipe.consume %ring : !operand
      %address = pipe.address %x : !operand
      %word = thread.load_shared %address bytes 4 : i32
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
// CHECK:         sm90.arrive_remote %{{.*}} rank
// CHECK:       pipe.role "loader"
// CHECK:         sm90.arrive_expecting %{{.*}} bytes
// CHECK:         scf.for %{{.*}} to %c3_
// CHECK:           thread.barrier_wait
alg.kernel "shared_ring" {
  alg.launch {
    %ring = pipe.ring stages 3 sharers 2 [!operand] names ["a"]
    pipe.role "consumer" warps 4 {
      %stage, %x = pipe.consume %ring : !operand
      %address = pipe.address %x : !operand
      %word = thread.load_shared %address bytes 4 : i32
      pipe.release %stage
    }
    pipe.role "loader" warps 1 solo {
      pipe.produce %ring bytes 8192 {
      ^bb0(%barrier: i32, %buffer: !operand):
      }
    }
  }
}

// Scales are read after the release, so each lap has its own buffer for them. A producer's parity
// starts at 1, and it must find the same buffer as its consumers.
// CHECK-LABEL: alg.kernel "scales_alternate"
// CHECK:       thread.alloc "sa" bytes 1536
// CHECK:       pipe.role "consumer"
// CHECK:         thread.barrier_wait %{{.*}} parity %[[PARITY:[0-9]+]]
// CHECK:         %[[PAIR:.*]] = arith.muli %{{.*}}, %c2_
// CHECK-NEXT:    arith.addi %[[PAIR]], %[[PARITY]]
// CHECK:         thread.barrier_arrive
// CHECK:         thread.load_shared
// CHECK:       pipe.role "loader"
// CHECK:         thread.barrier_wait %{{.*}} parity %[[PARITY:[0-9]+]]
// CHECK:         thread.set
// CHECK:         thread.set
// CHECK:         %[[LAP:.*]] = arith.xori %[[PARITY]], %c1_
// CHECK:         arith.addi %{{.*}}, %[[LAP]]
!scales = !tile.scales<[1, 64, 1] by [128, 1, 64]>
alg.kernel "scales_alternate" {
  alg.launch {
    %ring = pipe.ring stages 3 sharers 1 [!scales] names ["sa"]
    pipe.role "consumer" warps 4 {
      %stage, %x = pipe.consume %ring : !scales
      pipe.release %stage
      %address = pipe.address %x : !scales
      %scale = thread.load_shared %address bytes 4 : f32
    }
    pipe.role "loader" warps 1 solo {
      pipe.produce %ring bytes 256 {
      ^bb0(%barrier: i32, %buffer: !scales):
      }
    }
  }
}

// Each copying thread signals the relay, and outlives its copies. The relay fences for the consumers.
// CHECK-LABEL: alg.kernel "copied_operand"
// CHECK:       %[[FULL:.*]] = pipe.barriers "full" count 3 arrivals 1
// CHECK:       %[[LANDED:.*]] = pipe.barriers "landed" count 3 arrivals 64
// CHECK:       pipe.role "consumer"
// CHECK-NOT:     sm90.fence
// CHECK:       pipe.role "copier"
// CHECK:         thread.barrier_wait
// CHECK:         %[[SIGNALLED:.*]] = arith.addi {{.*}}%[[LANDED]]
// CHECK:         thread.copy %
// CHECK-NEXT:    thread.copy_arrive %[[SIGNALLED]]
// CHECK-NEXT:    thread.copy_wait
// CHECK:       pipe.role "relay"
// CHECK:         %[[AWAITED:.*]] = arith.addi {{.*}}%[[LANDED]]
// CHECK:         thread.barrier_wait %[[AWAITED]]
// CHECK:         %[[SIGNALLED:.*]] = arith.addi {{.*}}%[[FULL]]
// CHECK:         sm90.fence async_proxy
// CHECK:         thread.barrier_arrive %[[SIGNALLED]]
alg.kernel "copied_operand" {
  %source = arith.constant 0 : i64
  alg.launch {
    %ring = pipe.ring stages 3 sharers 1 [!operand] names ["a"]
    pipe.role "consumer" warps 4 {
      %stage, %x = pipe.consume %ring : !operand
      %address = pipe.address %x : !operand
      %word = thread.load_shared %address bytes 4 : i32
      pipe.release %stage
    }
    pipe.role "copier" warps 2 {
      pipe.produce async %ring bytes 0 {
      ^bb0(%barrier: i32, %buffer: !operand):
        %address = pipe.address %buffer : !operand
        thread.copy %source to %address bytes 16 present %address
      }
    }
    pipe.role "relay" warps 1 { pipe.relay %ring }
  }
}
