// RUN: octile-opt %s --order-launches | FileCheck %s --implicit-check-not=sm90.grid_

// The next kernel is let in once the loader has done. An early role need not wait.
// CHECK-LABEL: alg.kernel "matmul"
// CHECK:       pipe.role "consumer"
// CHECK-NEXT:    sm90.grid_wait
// CHECK:       pipe.role "loader"
// CHECK-NEXT:    sm90.grid_wait
// CHECK-NEXT:    sm90.sync_warp
// CHECK-NEXT:    sm90.grid_release
// CHECK:       pipe.role "prefetcher"
alg.kernel "matmul" {
  alg.launch attributes {schedule = {dependent = 1}} {
    pipe.role "consumer" warps 4 { sm90.sync_warp }
    pipe.role "loader" warps 1 solo { sm90.sync_warp }
    pipe.role "prefetcher" warps 1 solo early { sm90.sync_warp }
  }
}

// CHECK-LABEL: alg.kernel "one_role"
// CHECK:       pipe.role "worker"
// CHECK-NEXT:    sm90.grid_wait
// CHECK-NEXT:    sm90.grid_release
alg.kernel "one_role" {
  alg.launch attributes {schedule = {dependent = 1}} {
    pipe.role "worker" warps 4 { sm90.sync_warp }
  }
}

// CHECK-LABEL: alg.kernel "independent"
alg.kernel "independent" {
  alg.launch {
    pipe.role "worker" warps 4 { sm90.sync_warp }
  }
}
