// RUN: octile-opt %s --narrow-workspaces | FileCheck %s

// A row has one owner, so the workspace needs no axis for it.
// CHECK-LABEL: alg.kernel "owned"
// CHECK:       %copy = alg.tensor workspace "copy"[%M] major 0 partial : <f32, 1>
// CHECK:       alg.store %{{.*}}, %copy[%m] where(%[[BEGUN:.*]], %[[NOT_ENDED:.*]]) :
// CHECK:       alg.load %copy[%m]
// CHECK:       alg.store %{{.*}}, %y[%m] where(%[[BEGUN]], %[[NOT_ENDED]])
alg.kernel "owned" {
  %M = alg.size "M"
  %E = alg.size "E"
  %begin = alg.tensor input "begin" [%E] major 0 : <i32, 1>
  %end = alg.tensor input "end" [%E] major 0 : <i32, 1>
  %x = alg.tensor input "x" [%E, %M] major 1 : <f32, 2>
  %y = alg.tensor output "y" [%M] major 0 : <f32, 1>
  %copy = alg.tensor workspace "copy" [%E, %M] major 1 copy : <f32, 2>
  %e = alg.index "e" to %E
  %m = alg.index "m" to %M
  %value = alg.load %x[%e, %m] : <f32, 2> -> f32
  alg.store %value, %copy[%e, %m] : f32, <f32, 2>
  %kept = alg.load %copy[%e, %m] : <f32, 2> -> f32
  %first = alg.load %begin[%e] : <i32, 1> -> i32
  %last = alg.load %end[%e] : <i32, 1> -> i32
  %begun = arith.cmpi sle, %first, %m : i32
  %not_ended = arith.cmpi slt, %m, %last : i32
  alg.store %kept, %y[%m] where(%begun, %not_ended) : f32, <f32, 1>
}

// Ranges that an output keeps apart may overlap, so the axis stays. A condition that one reader
// lacks does not reach the store.
// CHECK-LABEL: alg.kernel "apart"
// CHECK:       %[[BEGUN:.*]] = arith.cmpi sle
// CHECK:       %[[NOT_ENDED:.*]] = arith.cmpi slt
// CHECK:       alg.store %{{.*}}, %copy[%e, %m] where(%[[BEGUN]], %[[NOT_ENDED]]) :
alg.kernel "apart" {
  %M = alg.size "M"
  %E = alg.size "E"
  %begin = alg.tensor input "begin" [%E] major 0 : <i32, 1>
  %end = alg.tensor input "end" [%E] major 0 : <i32, 1>
  %x = alg.tensor input "x" [%E, %M] major 1 : <f32, 2>
  %y = alg.tensor output "y" [%E, %M] major 1 : <f32, 2>
  %z = alg.tensor output "z" [%E, %M] major 1 : <f32, 2>
  %copy = alg.tensor workspace "copy" [%E, %M] major 1 copy : <f32, 2>
  %e = alg.index "e" to %E
  %m = alg.index "m" to %M
  %value = alg.load %x[%e, %m] : <f32, 2> -> f32
  alg.store %value, %copy[%e, %m] : f32, <f32, 2>
  %kept = alg.load %copy[%e, %m] : <f32, 2> -> f32
  %first = alg.load %begin[%e] : <i32, 1> -> i32
  %last = alg.load %end[%e] : <i32, 1> -> i32
  %begun = arith.cmpi sle, %first, %m : i32
  %not_ended = arith.cmpi slt, %m, %last : i32
  %late = arith.cmpi sgt, %m, %E : i32
  alg.store %kept, %y[%e, %m] where(%begun, %not_ended, %late) : f32, <f32, 2>
  alg.store %kept, %z[%e, %m] where(%begun, %not_ended) : f32, <f32, 2>
}

// A reader at other points may need any element.
// CHECK-LABEL: alg.kernel "elsewhere"
// CHECK-NOT:   partial
alg.kernel "elsewhere" {
  %M = alg.size "M"
  %rows = alg.tensor input "rows" [] major 0 : <i32, 0>
  %x = alg.tensor input "x" [%M] major 0 : <f32, 1>
  %y = alg.tensor output "y" [%M] major 0 : <f32, 1>
  %copy = alg.tensor workspace "copy" [%M] major 0 copy : <f32, 1>
  %m = alg.index "m" to %M
  %value = alg.load %x[%m] : <f32, 1> -> f32
  alg.store %value, %copy[%m] : f32, <f32, 1>
  %mirror = arith.subi %M, %m : i32
  %kept = alg.load %copy[%mirror] : <f32, 1> -> f32
  %count = alg.load %rows[] : <i32, 0> -> i32
  %wanted = arith.cmpi slt, %m, %count : i32
  alg.store %kept, %y[%m] where(%wanted) : f32, <f32, 1>
}

// A reader may have an index of its own in the store's place. Its condition is then asked of the
// store's index.
// CHECK-LABEL: alg.kernel "other_index"
// CHECK:       %[[ID:.*]] = alg.load %ids[%j]
// CHECK:       %[[CHOSEN:.*]] = arith.cmpi slt, %[[ID]], %J
// CHECK:       alg.store %{{.*}}, %copy[%j] where(%[[CHOSEN]]) :
alg.kernel "other_index" {
  %J = alg.size "J"
  %ids = alg.tensor input "ids" [%J] major 0 : <i32, 1>
  %x = alg.tensor input "x" [%J] major 0 : <f32, 1>
  %y = alg.tensor output "y" [%J] major 0 : <f32, 1>
  %copy = alg.tensor workspace "copy" [%J] major 0 copy : <f32, 1>
  %j = alg.index "j" to %J
  %value = alg.load %x[%j] : <f32, 1> -> f32
  alg.store %value, %copy[%j] : f32, <f32, 1>
  %l = alg.index "l" to %J
  %kept = alg.load %copy[%l] : <f32, 1> -> f32
  %id = alg.load %ids[%l] : <i32, 1> -> i32
  %chosen = arith.cmpi slt, %id, %J : i32
  alg.store %kept, %y[%l] where(%chosen) : f32, <f32, 1>
}
