// RUN: octile-opt %s --expand-math | FileCheck %s \
// RUN:   --implicit-check-not='{{math.(exp|log2|rsqrt|tanh|erf)|alg.round|scf.if}}'

// CHECK-LABEL: alg.kernel "functions"
// CHECK:       thread.approximate exp2
// CHECK:       thread.approximate log2
// CHECK:       thread.approximate rsqrt
// CHECK:       math.sqrt
// CHECK:       math.fma
alg.kernel "functions" {
  %x = alg.tensor input "x" [] major 0 : <f32, 0>
  %y = alg.tensor output "y" [] major 0 : <f32, 0>
  alg.launch {
    %0 = alg.load %x[] : <f32, 0> -> f32
    %1 = math.exp %0 : f32
    %2 = math.log2 %1 : f32
    %3 = math.rsqrt %2 : f32
    %4 = math.sqrt %3 : f32
    %5 = math.tanh %4 : f32
    %6 = math.erf %5 : f32
    alg.store %6, %y[] : f32, <f32, 0>
  }
}

// A rounding converts to the format and back.
// CHECK-LABEL: alg.kernel "rounding"
// CHECK:       %[[PACKED:.*]] = thread.pack e4m3
// CHECK:       thread.unpack e4m3 %[[PACKED]]
alg.kernel "rounding" {
  %x = alg.tensor input "x" [] major 0 : <f32, 0>
  %y = alg.tensor output "y" [] major 0 : <f32, 0>
  alg.launch {
    %value = alg.load %x[] : <f32, 0> -> f32
    %rounded = alg.round %value to e4m3
    alg.store %rounded, %y[] : f32, <f32, 0>
  }
}
