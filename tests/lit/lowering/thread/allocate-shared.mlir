// RUN: octile-opt %s --allocate-shared --split-input-file --verify-diagnostics | FileCheck %s

// The most strictly aligned come first, so there are no gaps.
// CHECK: alg.launch {{.*}}shared_bytes = 8464
// CHECK: thread.alloc "barriers" {{.*}} offset 8448
// CHECK: thread.alloc "scales" {{.*}} offset 8192
// CHECK: thread.alloc "a" {{.*}} offset 0
alg.kernel "packed" {
  alg.launch {
    thread.alloc "barriers" bytes 16 alignment 8
    thread.alloc "scales" bytes 256 alignment 128
    thread.alloc "a" bytes 8192 alignment 1024
  }
}

// -----

alg.kernel "too_large" {
  // expected-error @below {{this kernel needs 228 KiB of shared memory; sm_90a has 227 KiB}}
  // expected-note @below {{give it a smaller tile or fewer stages}}
  alg.launch {
    thread.alloc "a" bytes 232448 alignment 1024
    thread.alloc "barriers" bytes 8 alignment 8
  }
}
