// RUN: octile-opt %s --lower-roles | FileCheck %s --implicit-check-not=pipe.

// Registers move between whole warpgroups, so five warps are padded to eight.
// CHECK-LABEL:   alg.kernel "two_roles"
// CHECK:         alg.launch {{.*}}threads = 256
// CHECK:         thread.alloc "full" bytes 16
// CHECK:         sm90.elect
// CHECK-COUNT-2:   thread.barrier_init %{{.*}} count 3
// CHECK:           sm90.fence barrier_init
// CHECK:         thread.sync_threads 0 threads 256
// CHECK:         %[[PRODUCES:.*]] = arith.cmpi sge, %{{.*}}, %c4_
// CHECK:         scf.if %[[PRODUCES]] {
// CHECK-NEXT:      sm90.set_registers 40
// CHECK:           thread.role "loader"
// CHECK:           sm90.elect
// CHECK:             thread.barrier_arrive
// CHECK:           sm90.set_registers increase 232
// CHECK-NEXT:      thread.role "consumer"
// CHECK:           thread.barrier_wait
alg.kernel "two_roles" {
  %c0 = arith.constant 0 : i32
  alg.launch attributes {schedule = {consumer_registers = 232, producer_registers = 40}} {
    %full = pipe.barriers "full" count 2 arrivals 3
    pipe.role "consumer" warps 4 { thread.barrier_wait %full parity %c0 }
    pipe.role "loader" warps 1 solo { thread.barrier_arrive %full }
  }
}

// No CTA of a cluster starts before all have initialised their barriers.
// CHECK-LABEL: alg.kernel "cluster"
// CHECK:       alg.launch {{.*}}threads = 160
// CHECK:       sm90.fence barrier_init
// CHECK:       sm90.cluster_arrive
// CHECK:       sm90.cluster_wait
// CHECK-NOT:   sm90.set_registers
alg.kernel "cluster" {
  %c0 = arith.constant 0 : i32
  alg.launch attributes {schedule = {cluster = 2}} {
    %full = pipe.barriers "full" count 1 arrivals 1
    pipe.role "consumer" warps 4 { thread.barrier_wait %full parity %c0 }
    pipe.role "loader" warps 1 solo { thread.barrier_arrive %full }
  }
}

// CHECK-LABEL: alg.kernel "one_role"
// CHECK:       alg.launch {{.*}}threads = 64
// CHECK-NOT:   {{scf.if|thread.sync_threads}}
// CHECK:       thread.role "worker"
// CHECK-NEXT:  thread.sync_warp
alg.kernel "one_role" {
  alg.launch {
    pipe.role "worker" warps 2 { thread.sync_warp }
  }
}
