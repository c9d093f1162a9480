// RUN: octile-opt %s --order-launches | FileCheck %s --implicit-check-not=sm90.grid_

// The next kernel is let in once the loader has done. An early role need not wait. Any kernel may
// come before the first launch, so that waits before it reads even an input.
// CHECK-LABEL: alg.kernel "matmul"
// CHECK:       pipe.role "consumer"
// CHECK-NEXT:    thread.sync_warp
// CHECK-NEXT:    sm90.grid_wait
// CHECK-NEXT:    alg.load
// CHECK:       pipe.role "loader"
// CHECK-NEXT:    sm90.grid_wait
// CHECK-NEXT:    alg.load
// CHECK-NEXT:    sm90.grid_release
// CHECK:       pipe.role "prefetcher"
alg.kernel "matmul" {
  %w = alg.tensor input "w" [] major 0 : <i32, 0>
  alg.launch attributes {schedule = {dependent = 1, prefetch = 1}} {
    pipe.role "consumer" warps 4 {
      thread.sync_warp
      %x = alg.load %w[] : <i32, 0> -> i32
    }
    pipe.role "loader" warps 1 solo { %x = alg.load %w[] : <i32, 0> -> i32 }
    pipe.role "prefetcher" warps 1 solo early { thread.sync_warp }
  }
}

// The second launch reads at once what the first does not write. A loader still waits before it
// releases. With `prefetch 0`, it does not start early.
// CHECK-LABEL: alg.kernel "chain"
// CHECK:       pipe.role "worker"
// CHECK-NEXT:    sm90.grid_wait
// CHECK-NEXT:    sm90.grid_release
// CHECK:       pipe.role "consumer"
// CHECK-NEXT:    alg.load %w
// CHECK-NEXT:    sm90.grid_wait
// CHECK-NEXT:    alg.load %a
// CHECK:       pipe.role "loader"
// CHECK-NEXT:    alg.load %w
// CHECK-NEXT:    sm90.grid_wait
// CHECK-NEXT:    sm90.grid_release
// CHECK:       pipe.role "copier"
// CHECK:       pipe.role "loader"
// CHECK-NEXT:    sm90.grid_wait
// CHECK-NEXT:    alg.load %a
// CHECK-NEXT:    sm90.grid_release
alg.kernel "chain" {
  %c0 = arith.constant 0 : i32
  %w = alg.tensor input "w" [] major 0 : <i32, 0>
  %a = alg.tensor output "a" [] major 0 : <i32, 0>
  alg.launch attributes {schedule = {dependent = 1}} {
    pipe.role "worker" warps 4 {
      tile.map [%c0, %c0] shape [1, 128] vectors [1, 1] blocks [1, 1] {
      ^bb0(%m: i32, %n: i32):
        tile.store %c0, %a[] : i32, <i32, 0>
      }
    }
  }
  alg.launch attributes {schedule = {dependent = 1, prefetch = 1}} {
    pipe.role "consumer" warps 4 {
      %x = alg.load %w[] : <i32, 0> -> i32
      %y = alg.load %a[] : <i32, 0> -> i32
    }
    pipe.role "loader" warps 1 solo { %x = alg.load %w[] : <i32, 0> -> i32 }
    pipe.role "copier" warps 1 { %x = alg.load %w[] : <i32, 0> -> i32 }
  }
  alg.launch attributes {schedule = {dependent = 1}} {
    pipe.role "loader" warps 1 solo { %x = alg.load %a[] : <i32, 0> -> i32 }
  }
}

// CHECK-LABEL: alg.kernel "independent"
alg.kernel "independent" {
  alg.launch {
    pipe.role "worker" warps 4 { thread.sync_warp }
  }
}

// A launch whose loader can run to its end without waiting is released at once.
// CHECK-LABEL: alg.kernel "head_start"
// CHECK:       pipe.role "consumer"
// CHECK-NEXT:    sm90.grid_wait
// CHECK-NEXT:    sm90.grid_release
// CHECK-NEXT:    alg.load
// CHECK:       pipe.role "loader"
// CHECK-NEXT:    sm90.grid_wait
// CHECK:       pipe.role "loader"
// CHECK-NEXT:    alg.load
// CHECK-NEXT:    sm90.grid_wait
// CHECK-NEXT:    sm90.grid_release
alg.kernel "head_start" {
  %w = alg.tensor input "w" [] major 0 : <i32, 0>
  alg.launch attributes {schedule = {dependent = 1, prefetch = 1}} {
    pipe.role "consumer" warps 4 { %x = alg.load %w[] : <i32, 0> -> i32 }
    pipe.role "loader" warps 1 solo { %x = alg.load %w[] : <i32, 0> -> i32 }
  }
  alg.launch attributes {schedule = {dependent = 1, prefetch = 1}} {
    pipe.role "loader" warps 1 solo { %x = alg.load %w[] : <i32, 0> -> i32 }
  }
}
