// RUN: octile-opt %s --pin-compared | FileCheck %s --implicit-check-not=pinned

// One side reads the maximum from a workspace, and the other computes its quotient again.
// CHECK-LABEL: alg.kernel "argmax"
// CHECK-COUNT-2: arith.divf {{.*}} {pinned}
// CHECK:       arith.mulf
alg.kernel "argmax" {
  %K = alg.size "K"
  %x = alg.tensor input "x" [%K] major 0 : <f32, 1>
  %d = alg.tensor input "d" [%K] major 0 : <f32, 1>
  %y = alg.tensor output "y" [] major 0 : <f32, 0>
  %table = alg.tensor workspace "table" [] major 0 : <f32, 0>
  %k = alg.index "k" to %K
  %c0 = arith.constant 0 : i32
  %xk = alg.load %x[%k] : <f32, 1> -> f32
  %dk = alg.load %d[%k] : <f32, 1> -> f32
  %each = arith.divf %xk, %dk : f32
  %max = alg.reduce max %each over(%k) : f32
  alg.store %max, %table[] : f32, <f32, 0>
  %x0 = alg.load %x[%c0] : <f32, 1> -> f32
  %d0 = alg.load %d[%c0] : <f32, 1> -> f32
  %own = arith.divf %x0, %d0 : f32
  %best = alg.load %table[] : <f32, 0> -> f32
  %hit = arith.cmpf oeq, %own, %best : f32
  %product = arith.mulf %x0, %d0 : f32
  %result = arith.select %hit, %product, %d0 : f32
  alg.store %result, %y[] : f32, <f32, 0>
}

// Neither max(a, b) nor a comparison of unrelated quotients needs the last bit.
// CHECK-LABEL: alg.kernel "free"
alg.kernel "free" {
  %x = alg.tensor input "x" [] major 0 : <f32, 0>
  %d = alg.tensor input "d" [] major 0 : <f32, 0>
  %y = alg.tensor output "y" [] major 0 : <f32, 0>
  %one = arith.constant 1.0 : f32
  %value = alg.load %x[] : <f32, 0> -> f32
  %divisor = alg.load %d[] : <f32, 0> -> f32
  %a = arith.divf %value, %divisor : f32
  %b = arith.subf %one, %a : f32
  %above = arith.cmpf oge, %a, %b : f32
  %nan = arith.cmpf une, %a, %a : f32
  %first = arith.ori %above, %nan : i1
  %larger = arith.select %first, %a, %b : f32
  %inverse = arith.divf %one, %divisor : f32
  %below = arith.cmpf olt, %larger, %inverse : f32
  %result = arith.select %below, %value, %one : f32
  alg.store %result, %y[] : f32, <f32, 0>
}
