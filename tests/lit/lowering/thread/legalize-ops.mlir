// RUN: octile-opt %s --legalize-ops --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: alg.kernel "ada"
// CHECK-NOT: sm90.fence
// CHECK: %[[FIRST:.*]] = arith.cmpi eq
// CHECK: scf.if %[[FIRST]]
// CHECK-COUNT-2: thread.add_global {{.*}} bytes 4,
alg.kernel "ada" attributes {target = "sm_89"} {
  alg.launch {
    %address = arith.constant 256 : i64
    %x = arith.constant 1.0 : f32
    sm90.fence async_proxy
    %one = sm90.elect
    scf.if %one {
      thread.add_global %address bytes 8, %x, %x : f32, f32
    }
  }
}

// -----

// CHECK-LABEL: alg.kernel "hopper"
// CHECK: sm90.fence
// CHECK: sm90.elect
alg.kernel "hopper" {
  alg.launch {
    sm90.fence async_proxy
    %one = sm90.elect
  }
}

// -----

alg.kernel "no_substitute" attributes {target = "sm_89"} {
  alg.launch {
    // expected-error @below {{sm_89 has no 'sm90.cluster_arrive'}}
    sm90.cluster_arrive
  }
}
