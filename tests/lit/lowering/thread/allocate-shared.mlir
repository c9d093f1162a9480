// RUN: octile-opt %s --allocate-shared --split-input-file --verify-diagnostics | FileCheck %s

// The most strictly aligned come first, so there are no gaps.
// CHECK: alg.launch {{.*}}shared_bytes = 8464
// CHECK: sm90.alloc "barriers" {{.*}} offset 8448
// CHECK: sm90.alloc "scales" {{.*}} offset 8192
// CHECK: sm90.alloc "a" {{.*}} offset 0
alg.kernel "packed" {
  alg.launch {
    sm90.alloc "barriers" bytes 16 alignment 8
    sm90.alloc "scales" bytes 256 alignment 128
    sm90.alloc "a" bytes 8192 alignment 1024
  }
}

// -----

alg.kernel "too_large" {
  // expected-error @below {{this kernel needs 228 KiB of shared memory; sm_90a has 227 KiB}}
  // expected-note @below {{give it a smaller tile or fewer stages}}
  alg.launch {
    sm90.alloc "a" bytes 232448 alignment 1024
    sm90.alloc "barriers" bytes 8 alignment 8
  }
}
