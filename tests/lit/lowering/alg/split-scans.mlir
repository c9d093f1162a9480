// RUN: octile-opt %s --split-scans | FileCheck %s
// RUN: octile-opt %s --split-scans=batch-invariant | FileCheck %s --check-prefix=INVARIANT

// A rank among equal keys. The totals have an axis for the 64 keys, and none for the choices.
// CHECK-LABEL: alg.kernel "rank"
// CHECK:       %[[KEY:.*]] = alg.index "key.0" to %c64_i32
// CHECK:       %[[TOTAL:.*]] = alg.reduce sum %{{.*}} over(%d) within(%{{.*}}) : i32
// CHECK:       alg.store %[[TOTAL]], %[[TOTALS:workspace.0]][
// CHECK:       %[[PART:.*]] = alg.load %[[TOTALS]][%{{.*}}, %d.block]
// CHECK:       %[[BEFORE:.*]] = alg.reduce sum %[[PART]] over(%d.block) where(
// CHECK:       %[[INSIDE:.*]] = alg.reduce sum
// CHECK:       %[[RANK:.*]] = arith.addi %[[BEFORE]], %[[INSIDE]]
// CHECK:       alg.store %[[RANK]], %rank[%c]
alg.kernel "rank" hints {C = 8192} {
  %C = alg.size "C"
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %last = arith.constant 63 : i32
  %ids = alg.tensor input "ids" [%C] major 0 : <i32, 1>
  %rank = alg.tensor output "rank" [%C] major 0 : <i32, 1>
  %c = alg.index "c" to %C
  %d = alg.index "d" to %C
  %id = alg.load %ids[%c] : <i32, 1> -> i32
  %below = arith.minsi %id, %last : i32
  %key = arith.maxsi %below, %c0 : i32
  %other = alg.load %ids[%d] : <i32, 1> -> i32
  %same = arith.cmpi eq, %other, %key : i32
  %one = arith.select %same, %c1, %c0 : i32
  %earlier = arith.cmpi slt, %d, %c : i32
  %count = alg.reduce sum %one over(%d) where(%earlier) : i32
  alg.store %count, %rank[%c] : i32, <i32, 1>
}

// A count that is read at a key is computed once for each key.
// CHECK-LABEL: alg.kernel "count"
// CHECK:       %[[COUNT:.*]] = alg.reduce sum %{{.*}} over(%d) : i32
// CHECK:       alg.store %[[COUNT]], %workspace.0[%key.0]
// CHECK:       %[[OWN:.*]] = alg.load %workspace.0[
// CHECK:       alg.store %[[OWN]], %peers[%c]
alg.kernel "count" hints {C = 8192} {
  %C = alg.size "C"
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %last = arith.constant 63 : i32
  %ids = alg.tensor input "ids" [%C] major 0 : <i32, 1>
  %peers = alg.tensor output "peers" [%C] major 0 : <i32, 1>
  %c = alg.index "c" to %C
  %d = alg.index "d" to %C
  %id = alg.load %ids[%c] : <i32, 1> -> i32
  %below = arith.minsi %id, %last : i32
  %key = arith.maxsi %below, %c0 : i32
  %other = alg.load %ids[%d] : <i32, 1> -> i32
  %same = arith.cmpi eq, %other, %key : i32
  %one = arith.select %same, %c1, %c0 : i32
  %count = alg.reduce sum %one over(%d) : i32
  alg.store %count, %peers[%c] : i32, <i32, 1>
}

// A short scan stays as it is, unless its order must not follow the hint.
// CHECK-LABEL:     alg.kernel "short"
// CHECK-NOT:       workspace
// INVARIANT-LABEL: alg.kernel "short" hints {N = 256
// INVARIANT:       workspace
alg.kernel "short" hints {N = 256} {
  %N = alg.size "N"
  %x = alg.tensor input "x" [%N] major 0 : <f32, 1>
  %y = alg.tensor output "y" [%N] major 0 : <f32, 1>
  %n = alg.index "n" to %N
  %f = alg.index "f" to %N
  %value = alg.load %x[%f] : <f32, 1> -> f32
  %later = arith.cmpi sge, %f, %n : i32
  %rest = alg.reduce sum %value over(%f) where(%later)
  alg.store %rest, %y[%n] : f32, <f32, 1>
}

// The inner count's term has two values, but is no key, since that count runs along it.
// CHECK-LABEL: alg.kernel "nested"
// CHECK-NOT:   key.
alg.kernel "nested" hints {N = 8192} {
  %N = alg.size "N"
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %ids = alg.tensor input "ids" [%N] major 0 : <i32, 1>
  %x = alg.tensor input "x" [%N, %N] major 1 : <f32, 2>
  %y = alg.tensor output "y" [%N] major 0 : <f32, 1>
  %c = alg.index "c" to %N
  %d = alg.index "d" to %N
  %k = alg.index "k" to %N
  %id = alg.load %ids[%c] : <i32, 1> -> i32
  %other = alg.load %ids[%d] : <i32, 1> -> i32
  %same = arith.cmpi eq, %other, %id : i32
  %one = arith.select %same, %c1, %c0 : i32
  %count = alg.reduce sum %one over(%d) : i32
  %value = alg.load %x[%count, %k] : <f32, 2> -> f32
  %weight = alg.load %x[%c, %k] : <f32, 2> -> f32
  %term = arith.mulf %value, %weight : f32
  %total = alg.reduce sum %term over(%k)
  alg.store %total, %y[%c] : f32, <f32, 1>
}
