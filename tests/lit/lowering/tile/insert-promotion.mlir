// RUN: octile-opt %s --insert-promotion | FileCheck %s --implicit-check-not=tile.mma

!lhs = !tile.operand<64, e4m3>
!rhs = !tile.operand<8, e4m3>
!sum = !tile.fragment<64, 8>
!fine = !tile.scales<[1, 64, 1] by [128, 1, 8]>

// CHECK-LABEL: alg.kernel "scaled"
// CHECK:       scf.for {{.*}} iter_args(%[[SUM:.*]] = %{{.*}})
// CHECK-DAG:     %[[PENDING:.*]] = tile.issue {{.*}} at [0, 0, 0] depth 128 :
// CHECK-DAG:     %[[SCALE:.*]] = tile.read
// CHECK:         %[[PARTIAL:.*]] = tile.wait %[[PENDING]]
// CHECK:         %[[NEXT:.*]] = tile.promote %[[SUM]], %[[PARTIAL]] by %[[SCALE]]
// CHECK:         scf.yield %[[NEXT]]
alg.kernel "scaled" {
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %c128 = arith.constant 128 : i32
  %a = alg.tensor input "a" [%M, %M] major 1 : <e4m3, 2>
  %b = alg.tensor input "b" [%M, %M] major 1 : <e4m3, 2>
  %s = alg.tensor input "s" [%M, %M] major 0 : <f32, 2>
  alg.launch attributes {schedule = {promote = 128}} {
    %zero = tile.zero : !sum
    %total = scf.for %k = %c0 to %M step %c128 iter_args(%acc = %zero) -> !sum : i32 {
      %x = tile.fetch %a[%c0, %k] box [64, 128] : <e4m3, 2> -> !lhs
      %y = tile.fetch %b[%c0, %k] box [8, 128] : <e4m3, 2> -> !rhs
      %z = tile.fetch %s[%c0, %k] box [64, 1] : <f32, 2> -> !fine
      %next = tile.mma %acc, %x, %y at [0, 0] scales(%z : !fine) fine [true] : !sum, !lhs, !rhs
      scf.yield %next : !sum
    }
  }
}

// CHECK-LABEL: alg.kernel "twice_a_step"
// CHECK:       tile.issue {{.*}} at [0, 0, 0] depth 64 :
// CHECK:       %[[HALF:.*]] = tile.promote
// CHECK:       tile.issue {{.*}} at [64, 0, 0] depth 64 :
// CHECK:       tile.promote %[[HALF]],
alg.kernel "twice_a_step" {
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %c128 = arith.constant 128 : i32
  %a = alg.tensor input "a" [%M, %M] major 1 : <e4m3, 2>
  %b = alg.tensor input "b" [%M, %M] major 1 : <e4m3, 2>
  alg.launch attributes {schedule = {promote = 64}} {
    %zero = tile.zero : !sum
    %total = scf.for %k = %c0 to %M step %c128 iter_args(%acc = %zero) -> !sum : i32 {
      %x = tile.fetch %a[%c0, %k] box [64, 128] : <e4m3, 2> -> !lhs
      %y = tile.fetch %b[%c0, %k] box [8, 128] : <e4m3, 2> -> !rhs
      %next = tile.mma %acc, %x, %y at [0, 0] fine [] : !sum, !lhs, !rhs
      scf.yield %next : !sum
    }
  }
}

// The loop carries the partial too. It is promoted at each interval, and at the sum's end.
// CHECK-LABEL: alg.kernel "every_second_step"
// CHECK:       scf.for {{.*}} iter_args(%[[SUM:.*]] = %{{.*}}, %[[CARRIED:.*]] = %{{.*}})
// CHECK:         %[[AT_END:.*]] = arith.cmpi sge, %{{.*}}, %M
// CHECK:         %[[DUE:.*]] = arith.ori {{.*}}%[[AT_END]]
// CHECK:         tile.issue {{.*}} into %[[CARRIED]]
// CHECK:         %[[PARTIAL:.*]] = tile.wait
// CHECK:         scf.if %[[DUE]]
// CHECK:           tile.promote %[[SUM]], %[[PARTIAL]]
// CHECK:           tile.zero
// CHECK:         else
// CHECK-NEXT:      scf.yield %[[SUM]], %[[PARTIAL]]
alg.kernel "every_second_step" {
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %c128 = arith.constant 128 : i32
  %a = alg.tensor input "a" [%M, %M] major 1 : <e4m3, 2>
  %b = alg.tensor input "b" [%M, %M] major 1 : <e4m3, 2>
  alg.launch attributes {schedule = {promote = 256}} {
    %zero = tile.zero : !sum
    %total = scf.for %k = %c0 to %M step %c128 iter_args(%acc = %zero) -> !sum : i32 {
      %x = tile.fetch %a[%c0, %k] box [64, 128] : <e4m3, 2> -> !lhs
      %y = tile.fetch %b[%c0, %k] box [8, 128] : <e4m3, 2> -> !rhs
      %next = tile.mma %acc, %x, %y at [0, 0] fine [] : !sum, !lhs, !rhs
      scf.yield %next : !sum
    }
  }
}

// CHECK-LABEL: alg.kernel "never"
// CHECK:       scf.for {{.*}} iter_args(%[[SUM:.*]] = %{{.*}})
// CHECK:         tile.issue {{.*}} into %[[SUM]]
// CHECK-NEXT:    %[[NEXT:.*]] = tile.wait
// CHECK-NEXT:    scf.yield %[[NEXT]]
alg.kernel "never" {
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %c128 = arith.constant 128 : i32
  %a = alg.tensor input "a" [%M, %M] major 1 : <e4m3, 2>
  %b = alg.tensor input "b" [%M, %M] major 1 : <e4m3, 2>
  alg.launch attributes {schedule = {promote = 0}} {
    %zero = tile.zero : !sum
    %total = scf.for %k = %c0 to %M step %c128 iter_args(%acc = %zero) -> !sum : i32 {
      %x = tile.fetch %a[%c0, %k] box [64, 128] : <e4m3, 2> -> !lhs
      %y = tile.fetch %b[%c0, %k] box [8, 128] : <e4m3, 2> -> !rhs
      %next = tile.mma %acc, %x, %y at [0, 0] fine [] : !sum, !lhs, !rhs
      scf.yield %next : !sum
    }
  }
}
