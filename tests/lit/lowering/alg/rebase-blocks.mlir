// RUN: octile-opt %s --rebase-blocks | FileCheck %s

// The new index is a block longer, and conditions keep it to the old one's range.
// CHECK-LABEL: alg.kernel "shifted"
// CHECK:       %[[LONGER:.*]] = arith.addi %T, %c128
// CHECK:       %[[U:.*]] = alg.index "t" to %[[LONGER]]
// CHECK-DAG:   %[[OLD:.*]] = arith.subi %[[U]],
// CHECK-DAG:   %[[BEGUN:.*]] = arith.cmpi sge, %[[OLD]], %c0
// CHECK-DAG:   %[[NOT_ENDED:.*]] = arith.cmpi slt, %[[OLD]], %T
// CHECK-DAG:   alg.load %x[%[[OLD]]]
// CHECK-DAG:   %[[KEY:.*]] = arith.floordivsi %[[U]], %c128
// CHECK:       alg.reduce max %{{.*}} over(%[[U]]) within(%[[KEY]]) where(%[[BEGUN]], %[[NOT_ENDED]])
// CHECK:       alg.store {{.*}} where(%[[BEGUN]], %[[NOT_ENDED]])
alg.kernel "shifted" {
  %T = alg.size "T"
  %c128 = arith.constant 128 : i32
  %x = alg.tensor input "x" [%T] major 0 : <f32, 1>
  %at = alg.tensor input "at" [] major 0 : <i32, 0>
  %s = alg.tensor output "s" [%T] major 0 : <f32, 1>
  %t = alg.index "t" to %T
  %offset = alg.load %at[] : <i32, 0> -> i32
  %place = arith.addi %t, %offset : i32
  %block = arith.floordivsi %place, %c128 : i32
  %value = alg.load %x[%t] : <f32, 1> -> f32
  %peak = alg.reduce max %value over(%t) within(%block)
  alg.store %peak, %s[%block] : f32, <f32, 1>
}

// An offset of whole blocks only leaves the key.
// CHECK-LABEL: alg.kernel "aligned"
// CHECK:       %t = alg.index "t" to %T
// CHECK:       %[[KEY:.*]] = arith.floordivsi %t, %c128
// CHECK:       alg.reduce max %{{.*}} over(%t) within(%[[KEY]]){{$}}
alg.kernel "aligned" {
  %T = alg.size "T"
  %c128 = arith.constant 128 : i32
  %x = alg.tensor input "x" [%T] major 0 : <f32, 1>
  %at = alg.tensor input "at" [] major 0 multiple 128 : <i32, 0>
  %s = alg.tensor output "s" [%T] major 0 : <f32, 1>
  %t = alg.index "t" to %T
  %offset = alg.load %at[] : <i32, 0> -> i32
  %place = arith.addi %t, %offset : i32
  %block = arith.floordivsi %place, %c128 : i32
  %value = alg.load %x[%t] : <f32, 1> -> f32
  %peak = alg.reduce max %value over(%t) within(%block)
  alg.store %peak, %s[%block] : f32, <f32, 1>
}

// A store that has no use for the shift keeps an index of the old extent.
// CHECK-LABEL: alg.kernel "beside_another"
// CHECK:       %[[OWN:.*]] = alg.index "t" to %T
// CHECK:       alg.store %{{.*}}, %total[] :
alg.kernel "beside_another" {
  %T = alg.size "T"
  %c128 = arith.constant 128 : i32
  %x = alg.tensor input "x" [%T] major 0 : <f32, 1>
  %at = alg.tensor input "at" [] major 0 : <i32, 0>
  %s = alg.tensor output "s" [%T] major 0 : <f32, 1>
  %total = alg.tensor output "total" [] major 0 : <f32, 0>
  %t = alg.index "t" to %T
  %offset = alg.load %at[] : <i32, 0> -> i32
  %place = arith.addi %t, %offset : i32
  %block = arith.floordivsi %place, %c128 : i32
  %value = alg.load %x[%t] : <f32, 1> -> f32
  %peak = alg.reduce max %value over(%t) within(%block)
  alg.store %peak, %s[%block] : f32, <f32, 1>
  %sum = alg.reduce sum %value over(%t)
  alg.store %sum, %total[] : f32, <f32, 0>
}
