// RUN: octile-opt %s --fuse-launches | FileCheck %s

// The shorter store runs along the longer index, under a condition on whole vectors of 16.
// CHECK-LABEL: alg.kernel "slices"
// CHECK:       alg.launch
// CHECK:       alg.store %{{.*}}, %y[%i] :
// CHECK-NOT:   alg.launch
// CHECK:       %[[VECTOR:.*]] = arith.floordivsi %i, %c16_i32
// CHECK:       %[[INSIDE:.*]] = arith.cmpi slt, %[[VECTOR]], %c4_i32
// CHECK:       alg.store %{{.*}}, %z[%i] where(%[[INSIDE]])
alg.kernel "slices" {
  %c128 = arith.constant 128 : i32
  %length = arith.constant 64 : i32
  %x = alg.tensor input "x" [%c128] major 0 : <f32, 1>
  %y = alg.tensor output "y" [%c128] major 0 : <f32, 1>
  %z = alg.tensor output "z" [%length] major 0 : <f32, 1>
  alg.launch {
    %i = alg.index "i" to %c128
    %value = alg.load %x[%i] : <f32, 1> -> f32
    alg.store %value, %y[%i] : f32, <f32, 1>
  }
  alg.launch {
    %j = alg.index "j" to %length
    %value = alg.load %x[%j] : <f32, 1> -> f32
    alg.store %value, %z[%j] : f32, <f32, 1>
  }
}

// CHECK-LABEL:   alg.kernel "dependent"
// CHECK-COUNT-2: alg.launch
alg.kernel "dependent" {
  %c128 = arith.constant 128 : i32
  %length = arith.constant 64 : i32
  %x = alg.tensor input "x" [%c128] major 0 : <f32, 1>
  %y = alg.tensor output "y" [%c128] major 0 : <f32, 1>
  %z = alg.tensor output "z" [%length] major 0 : <f32, 1>
  alg.launch {
    %i = alg.index "i" to %c128
    %value = alg.load %x[%i] : <f32, 1> -> f32
    alg.store %value, %y[%i] : f32, <f32, 1>
  }
  alg.launch {
    %j = alg.index "j" to %length
    %value = alg.load %y[%j] : <f32, 1> -> f32
    alg.store %value, %z[%j] : f32, <f32, 1>
  }
}

// CHECK-LABEL:   alg.kernel "far_apart"
// CHECK-COUNT-2: alg.launch
alg.kernel "far_apart" {
  %c128 = arith.constant 128 : i32
  %length = arith.constant 4 : i32
  %x = alg.tensor input "x" [%c128] major 0 : <f32, 1>
  %y = alg.tensor output "y" [%c128] major 0 : <f32, 1>
  %z = alg.tensor output "z" [%length] major 0 : <f32, 1>
  alg.launch {
    %i = alg.index "i" to %c128
    %value = alg.load %x[%i] : <f32, 1> -> f32
    alg.store %value, %y[%i] : f32, <f32, 1>
  }
  alg.launch {
    %j = alg.index "j" to %length
    %value = alg.load %x[%j] : <f32, 1> -> f32
    alg.store %value, %z[%j] : f32, <f32, 1>
  }
}
