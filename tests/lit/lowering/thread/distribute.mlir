// RUN: octile-opt %s --distribute | FileCheck %s \
// RUN:   --implicit-check-not='{{tile.map|tile.fragment|alg.load}}'

!lhs = !tile.operand<64, e4m3>
!rhs = !tile.operand<8, e4m3>
!sum = !tile.fragment<64, 8>

// A fragment of 64 x 8 is four registers in each thread, and a step is four wgmmas.
// CHECK-LABEL:   alg.kernel "product"
// CHECK:         scf.for {{.*}} -> (f32, f32, f32, f32)
// CHECK:           sm90.wgmma_fence
// CHECK:           sm90.wgmma {{.*}} slot 0 : <8>
// CHECK-COUNT-3:   sm90.wgmma {{.*}} into
// CHECK-NEXT:      sm90.wgmma_commit
// CHECK-NEXT:      sm90.wgmma_wait 0
// CHECK-NEXT:      sm90.wgmma_read
// CHECK-NEXT:      pipe.release
// CHECK-COUNT-4:   arith.addf
// CHECK:         thread.store_global %{{.*}} bytes 8
alg.kernel "product" {
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %c128 = arith.constant 128 : i32
  %d = alg.tensor output "d" [%M, %M] major 1 : <f32, 2>
  alg.launch {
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
      tile.map [%c0, %c0] shape [64, 8] vectors [1, 4] blocks [1, 1] (%total : !sum)
          layout <rows [<8 lane>, <2 register>, <4 warp>], columns [<2 register>, <4 lane>]> {
      ^bb0(%m: i32, %n: i32, %value: f32):
        tile.store %value, %d[%m, %n] : f32, <f32, 2>
      }
    }
  }
}

// A warp writes its buffer, orders that before TMA, and waits for TMA before it ends.
// CHECK-LABEL: alg.kernel "staged"
// CHECK:       thread.alloc "d"
// CHECK:       thread.store_shared
// CHECK:       sm90.fence async_proxy
// CHECK:       sm90.tma_store
// CHECK:       sm90.tma_commit
// CHECK:       sm90.tma_wait 0
alg.kernel "staged" {
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %d = alg.tensor output "d" [%M, %M] major 1 : <f32, 2>
  alg.launch {
    %buffers = tile.staging "d" : <f32, columns = 8, boxes = 1, buffers = 1>
    pipe.role "consumer" warps 4 {
      %total = tile.zero : !sum
      tile.map [%c0, %c0] shape [64, 8] vectors [1, 4] blocks [1, 1] (%total : !sum)
          layout <rows [<8 lane>, <2 register>, <4 warp>], columns [<2 register>, <4 lane>]> {
      ^bb0(%m: i32, %n: i32, %value: f32):
        tile.store %value, %d[%m, %n]
            through %buffers : !tile.staging<f32, columns = 8, boxes = 1, buffers = 1> : f32, <f32, 2>
      }
    }
  }
}

// A thread loads a vector and reduces it. Then the lanes combine, with no shared memory.
// CHECK-LABEL:   alg.kernel "reduced"
// CHECK-NOT:     thread.alloc
// CHECK:         thread.load_global %{{.*}} bytes 16
// CHECK-COUNT-5: thread.shuffle butterfly
// CHECK-NOT:     thread.shuffle
// CHECK:         thread.store_global %{{.*}} bytes 4
alg.kernel "reduced" {
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %x = alg.tensor input "x" [%M, %M] major 1 : <f32, 2>
  %y = alg.tensor output "y" [%M, %M] major 1 : <f32, 2>
  alg.launch {
    pipe.role "worker" warps 4 {
      tile.map [%c0, %c0] shape [4, 128] vectors [1, 4] blocks [1, 128]
          layout <rows [<4 warp>], columns [<4 register>, <32 lane>]> {
      ^bb0(%m: i32, %n: i32):
        %value = alg.load %x[%m, %n] : <f32, 2> -> f32
        %peak = tile.reduce max %value block [1, 128]
        tile.store %peak, %y[%m, %c0] : f32, <f32, 2>
      }
    }
  }
}

// The owner of a warp's rows adds what the other CTA sends.
// CHECK-LABEL:   alg.kernel "combined"
// CHECK:         pipe.barriers "sums" count 4
// CHECK:         thread.barrier_wait
// CHECK:         scf.if
// CHECK:           thread.load_shared %{{.*}} bytes 16
// CHECK-COUNT-4:   arith.addf
// CHECK:         } else {
// CHECK:           sm90.store_remote
alg.kernel "combined" {
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %d = alg.tensor output "d" [%M, %M] major 1 : <f32, 2>
  alg.launch attributes {schedule = {split = 2}} {
    pipe.role "consumer" warps 4 {
      scf.for %tile = %c0 to %M step %M : i32 {
        %part = tile.zero : !sum
        %owned, %total = tile.combine %part owners 2 : !sum -> !sum
        tile.map [%c0, %c0] shape [64, 8] vectors [1, 4] blocks [1, 1] (%total : !sum)
            layout <rows [<8 lane>, <2 register>, <4 warp>], columns [<2 register>, <4 lane>]> {
        ^bb0(%m: i32, %n: i32, %value: f32):
          tile.store %value, %d[%m, %n] : f32, <f32, 2>
        }
      }
    }
  }
}

// A flag is raised after all lanes have written, and taken before any reads.
// CHECK-LABEL:   alg.kernel "deposited"
// CHECK:         thread.flag_take
// CHECK:         thread.load_global %{{.*}} bytes 16
// CHECK-COUNT-4: arith.addf
// CHECK:         thread.store_global %{{.*}} bytes 16
// CHECK-NEXT:    thread.sync_warp
// CHECK-NEXT:    sm90.elect
// CHECK:           thread.flag_raise
alg.kernel "deposited" {
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %slots = alg.tensor workspace "slots" [%M, %M] major 1 : <f32, 2>
  alg.launch {
    pipe.role "consumer" warps 4 {
      %part = tile.zero : !sum
      %total = tile.collect %part from %slots[%c0] : !sum from <f32, 2> -> !sum
      tile.deposit %total in %slots[%M] : !sum in <f32, 2>
    }
  }
}
