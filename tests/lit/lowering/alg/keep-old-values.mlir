// RUN: octile-opt %s --keep-old-values | FileCheck %s --implicit-check-not='load old'

// A thread reads its own element, and adds into it last.
// CHECK-LABEL: alg.kernel "own_element"
// CHECK-NOT:   workspace
// CHECK:       alg.load %y[%n]
// CHECK:       alg.store %{{.*}}, %z[%n]
// CHECK:       alg.store %{{.*}}, %y[%n]
alg.kernel "own_element" {
  %N = alg.size "N"
  %x = alg.tensor input "x" [%N] major 0 : <f32, 1>
  %y = alg.tensor accumulate "y" [%N] major 0 : <f32, 1>
  %z = alg.tensor output "z" [%N] major 0 : <f32, 1>
  alg.launch {
    %n = alg.index "n" to %N
    %added = alg.load %x[%n] : <f32, 1> -> f32
    alg.store %added, %y[%n] : f32, <f32, 1>
    %before = alg.load old %y[%n] : <f32, 1> -> f32
    alg.store %before, %z[%n] : f32, <f32, 1>
  }
}

// Another thread may have added into this element, so it comes from a copy.
// CHECK-LABEL: alg.kernel "other_element"
// CHECK:       alg.launch
// CHECK:       %[[ELEMENT:.*]] = alg.load %y[
// CHECK:       alg.store %[[ELEMENT]], %[[COPY:workspace[.0-9]*]][
// CHECK:       alg.launch
// CHECK:       %[[BEFORE:.*]] = alg.load %[[COPY]][
// CHECK:       alg.store %[[BEFORE]], %z[%n]
alg.kernel "other_element" {
  %N = alg.size "N"
  %x = alg.tensor input "x" [%N] major 0 : <f32, 1>
  %y = alg.tensor accumulate "y" [%N] major 0 : <f32, 1>
  %z = alg.tensor output "z" [%N] major 0 : <f32, 1>
  alg.launch {
    %n = alg.index "n" to %N
    %added = alg.load %x[%n] : <f32, 1> -> f32
    alg.store %added, %y[%n] : f32, <f32, 1>
    %c2 = arith.constant 2 : i32
    %half = arith.floordivsi %n, %c2 : i32
    %before = alg.load old %y[%half] : <f32, 1> -> f32
    alg.store %before, %z[%n] : f32, <f32, 1>
  }
}
