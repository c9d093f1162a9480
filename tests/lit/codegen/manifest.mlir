// RUN: octile-opt %s --print-manifest -o /dev/null --split-input-file --verify-diagnostics \
// RUN:   | FileCheck %s

// A tensor is as aligned as its uses need, and the host computes the rest from the sizes.
// CHECK:      "kernel": "copy"
// CHECK:      "name": "a"
// CHECK:      "alignment": 16
// CHECK:      "name": "d"
// CHECK:      "major": 0
// CHECK-NEXT: "alignment": 8
// CHECK:      "function": "copy"
// CHECK-DAG:  "box":{{ *}}[128,64]
// CHECK-DAG:  "work": {{.*}}"M",16]
// CHECK-DAG:  "waves": 3
// CHECK-DAG:  "cluster": 2
// CHECK-DAG:  "dependent": true
alg.kernel "copy" {
  %c16 = arith.constant 16 : i32
  %M = alg.size "M"
  %a = alg.tensor input "a" [%M, %M] major 1 : <e4m3, 2>
  %d = alg.tensor output "d" [%M, %M] major 0 : <f32, 2>
  %map = sm90.tensor_map %a axes [1, 0] box [128, 64] swizzle 128 : <e4m3, 2>
  %address = thread.address %d alignment 8 : <f32, 2>
  %stride = thread.stride %d axis 1 : <f32, 2>
  %tiles = arith.ceildivsi %M, %c16 : i32
  thread.launch "copy" work %tiles (%map, %address, %stride, %M : !sm90.map, i64, i64, i32)
      attributes {threads = 256, cluster = 2, sharedBytes = 8192, occupancy = 1, waves = 3, dependent} {
  ^bb0(%0: !sm90.map, %1: i64, %2: i64, %3: i32):
  }
}

// -----

alg.kernel "shifted" {
  %M = alg.size "M"
  // expected-error @below {{the host cannot compute this 'arith.shli' before a launch}}
  %work = arith.shli %M, %M : i32
  thread.launch "shifted" work %work
      attributes {threads = 32, cluster = 1, sharedBytes = 0, occupancy = 1, waves = 1} {
  ^bb0:
  }
}
