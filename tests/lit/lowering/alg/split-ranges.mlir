// RUN: octile-opt %s --split-ranges | FileCheck %s

// Both halves read x at the same place, so one load serves them.
// CHECK-LABEL: alg.kernel "halves"
// CHECK-DAG:   %[[PART:.*]] = alg.index "j.part" to %c2_i32
// CHECK-DAG:   %[[PLACE:.*]] = alg.index "j" to %c128_i32
// CHECK:       %[[X:.*]] = alg.load %x[%[[PLACE]]]
// CHECK-NOT:   alg.load
// CHECK:       alg.store
alg.kernel "halves" {
  %c128 = arith.constant 128 : i32
  %c256 = arith.constant 256 : i32
  %x = alg.tensor input "x" [%c128] major 0 : <f32, 1>
  %y = alg.tensor output "y" [%c256] major 0 : <f32, 1>
  %j = alg.index "j" to %c256
  %first = alg.load %x[%j] : <f32, 1> -> f32
  %back = arith.subi %j, %c128 : i32
  %second = alg.load %x[%back] : <f32, 1> -> f32
  %minus = arith.negf %second : f32
  %below = arith.cmpi slt, %j, %c128 : i32
  %value = arith.select %below, %first, %minus : f32
  alg.store %value, %y[%j] : f32, <f32, 1>
}

// The halves of a concatenation share nothing.
// CHECK-LABEL: alg.kernel "concatenation"
// CHECK-NOT:   j.part
alg.kernel "concatenation" {
  %c128 = arith.constant 128 : i32
  %c256 = arith.constant 256 : i32
  %x = alg.tensor input "x" [%c128] major 0 : <f32, 1>
  %w = alg.tensor input "w" [%c128] major 0 : <f32, 1>
  %y = alg.tensor output "y" [%c256] major 0 : <f32, 1>
  %j = alg.index "j" to %c256
  %first = alg.load %x[%j] : <f32, 1> -> f32
  %back = arith.subi %j, %c128 : i32
  %second = alg.load %w[%back] : <f32, 1> -> f32
  %below = arith.cmpi slt, %j, %c128 : i32
  %value = arith.select %below, %first, %second : f32
  alg.store %value, %y[%j] : f32, <f32, 1>
}

// A block of 96 would reach across the halves.
// CHECK-LABEL: alg.kernel "straddling_block"
// CHECK-NOT:   j.part
alg.kernel "straddling_block" {
  %c3 = arith.constant 3 : i32
  %c96 = arith.constant 96 : i32
  %c128 = arith.constant 128 : i32
  %c256 = arith.constant 256 : i32
  %x = alg.tensor input "x" [%c128] major 0 : <f32, 1>
  %s = alg.tensor output "s" [%c3] major 0 : <f32, 1>
  %j = alg.index "j" to %c256
  %first = alg.load %x[%j] : <f32, 1> -> f32
  %back = arith.subi %j, %c128 : i32
  %second = alg.load %x[%back] : <f32, 1> -> f32
  %below = arith.cmpi slt, %j, %c128 : i32
  %value = arith.select %below, %first, %second : f32
  %block = arith.floordivsi %j, %c96 : i32
  %amax = alg.reduce max %value over(%j) within(%block)
  alg.store %amax, %s[%block] : f32, <f32, 1>
}
