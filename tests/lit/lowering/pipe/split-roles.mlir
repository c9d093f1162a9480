// RUN: octile-opt %s --split-roles | FileCheck %s

!lhs = !tile.operand<64, e4m3>
!rhs = !tile.operand<8, e4m3>
!sum = !tile.fragment<64, 8>
!coarse = !tile.scales<[1, 1, 1] by [128, 64, 8]>

// Every role walks the same loops. A stage goes back as soon as the tensor cores have read it.
// CHECK-LABEL: alg.kernel "roles"
// CHECK:       %number, %count = tile.worker
// CHECK:       %[[RING:.*]] = pipe.ring stages 3 sharers 1 {{.*}} names ["a", "b", "s"]
// CHECK:       pipe.role "consumer" warps 4 {
// CHECK:         scf.for %{{.*}} = %number to %M step %count
// CHECK:           scf.for %{{.*}} to %M step %c128
// CHECK-NEXT:        %stage, %buffers:3 = pipe.consume %[[RING]]
// CHECK-NEXT:        tile.issue %buffers#0, %buffers#1
// CHECK-NEXT:        tile.read %buffers#2
// CHECK-NEXT:        tile.wait
// CHECK-NEXT:        pipe.release %stage
// CHECK-NEXT:        tile.promote
// CHECK:           tile.map
// CHECK:       pipe.role "loader" warps 1 solo {
// CHECK:         scf.for %{{.*}} = %number to %M step %count
// CHECK:           scf.for %{{.*}} to %M step %c128
// CHECK-NEXT:        pipe.produce %[[RING]] bytes 9216
// CHECK:               %[[A:.*]] = tile.fetch %a
// CHECK-NEXT:          pipe.put %[[A]]
// CHECK:               tile.fetch %b
// CHECK-NOT:     tile.map
// CHECK:       pipe.role "scale warp" warps 1 {
// CHECK:         pipe.produce %[[RING]] bytes 0
// CHECK:           tile.gather
// CHECK-NOT:   pipe.role
alg.kernel "roles" {
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %c128 = arith.constant 128 : i32
  %a = alg.tensor input "a" [%M, %M] major 1 : <e4m3, 2>
  %b = alg.tensor input "b" [%M, %M] major 1 : <e4m3, 2>
  %d = alg.tensor output "d" [%M, %M] major 1 : <f32, 2>
  %s = alg.tensor input "s" [%M, %M] major 1 : <f32, 2>
  alg.launch attributes {schedule = {consumers = 1, stages = 3}} {
    %number, %count = tile.worker of %M
    scf.for %row = %number to %M step %count : i32 {
      %zero = tile.zero : !sum
      %total = scf.for %k = %c0 to %M step %c128 iter_args(%acc = %zero) -> !sum : i32 {
        %x = tile.fetch %a[%row, %k] box [64, 128] : <e4m3, 2> -> !lhs
        %y = tile.fetch %b[%c0, %k] box [8, 128] : <e4m3, 2> -> !rhs
        %z = tile.gather [%k, %row, %c0] : !coarse {
        ^bb0(%at: i32, %m: i32, %n: i32):
          %scale = alg.load %s[%n, %at] : <f32, 2> -> f32
          tile.yield %scale
        }
        %pending = tile.issue %x, %y at [0, 0, 0] depth 128 : !lhs, !rhs -> <64, 8>
        %factor = tile.read %z at [0, 0, 0] : !coarse -> !sum
        %partial = tile.wait %pending : <64, 8> -> !sum
        %next = tile.promote %acc, %partial by %factor : !sum
        scf.yield %next : !sum
      }
      tile.map [%row, %c0] shape [64, 8] vectors [1, 4] blocks [1, 1] (%total : !sum) {
      ^bb0(%m: i32, %n: i32, %value: f32):
        tile.store %value, %d[%m, %n] : f32, <f32, 2>
      }
    }
  }
}

// Loaders share the copies. The prefetcher walks only two steps of the larger operand.
// CHECK-LABEL: alg.kernel "more_roles"
// CHECK:       pipe.role "loader"
// CHECK:         pipe.produce %{{.*}} bytes 8192
// CHECK:       pipe.role "loader"
// CHECK:         pipe.produce %{{.*}} bytes 1024
// CHECK:       pipe.role "prefetcher" warps 1 solo early {
// CHECK:         %[[END:.*]] = arith.minsi {{.*}}%c256
// CHECK:         scf.for %{{.*}} to %[[END]] step %c128
// CHECK-NEXT:      %[[B:.*]] = tile.fetch %b
// CHECK-NEXT:      pipe.prefetch %[[B]]
alg.kernel "more_roles" {
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %c128 = arith.constant 128 : i32
  %a = alg.tensor input "a" [%M, %M] major 1 : <e4m3, 2>
  %b = alg.tensor input "b" [%M, %M] major 1 : <e4m3, 2>
  alg.launch attributes {schedule = {
      consumers = 1, stages = 2, loaders = 2, prefetch = 2, dependent = 1}} {
    %number, %count = tile.worker of %M
    scf.for %row = %number to %M step %count : i32 {
      %zero = tile.zero : !sum
      %total = scf.for %k = %c0 to %M step %c128 iter_args(%acc = %zero) -> !sum : i32 {
        %x = tile.fetch %a[%row, %k] box [64, 128] : <e4m3, 2> -> !lhs
        %y = tile.fetch %b[%c0, %k] box [8, 128] : <e4m3, 2> -> !rhs
        %pending = tile.issue %x, %y at [0, 0, 0] depth 128 : !lhs, !rhs -> <64, 8>
        %partial = tile.wait %pending : <64, 8> -> !sum
        %next = tile.promote %acc, %partial : !sum
        scf.yield %next : !sum
      }
    }
  }
}

// CHECK-LABEL: alg.kernel "no_matmul"
// CHECK-NOT:   pipe.ring
// CHECK:       pipe.role "worker" warps 8 {
// CHECK:         tile.map
// CHECK-NOT:   pipe.role
alg.kernel "no_matmul" {
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %d = alg.tensor output "d" [%M, %M] major 1 : <i32, 2>
  alg.launch attributes {schedule = {warps = 8}} {
    %number, %count = tile.worker of %M
    scf.for %row = %number to %M step %count : i32 {
      tile.map [%row, %c0] shape [64, 8] vectors [1, 1] blocks [1, 1] {
      ^bb0(%m: i32, %n: i32):
        tile.store %m, %d[%m, %n] : i32, <i32, 2>
      }
    }
  }
}

// Two warps copy the gathered rows, and the scales with them. Every role has the table of groups.
// Nothing is prefetched, since the previous kernel may still be writing what the table counts.
// CHECK-LABEL: alg.kernel "gathered"
// CHECK:       pipe.role "consumer"
// CHECK-NEXT:    tile.group_table
// CHECK:       pipe.role "loader" warps 1 solo {
// CHECK-NEXT:    tile.group_table
// CHECK:         pipe.produce %{{.*}} bytes 1024
// CHECK:       pipe.role "copier" warps 2 {
// CHECK-NEXT:    tile.group_table
// CHECK:         tile.find_group
// CHECK:         pipe.produce async %{{.*}} bytes 0
// CHECK-COUNT-2:   tile.gather async
// CHECK:       pipe.role "relay" warps 1 {
// CHECK:         pipe.relay
// CHECK-NOT:   pipe.role
alg.kernel "gathered" {
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %c128 = arith.constant 128 : i32
  %a = alg.tensor input "a" [%M, %M] major 1 : <e4m3, 2>
  %b = alg.tensor input "b" [%M, %M] major 1 : <e4m3, 2>
  %s = alg.tensor input "s" [%M, %M] major 1 : <f32, 2>
  alg.launch attributes {schedule = {consumers = 1, stages = 2, prefetch = 2, dependent = 1}} {
    %number, %count = tile.worker of %M
    %table, %tiles = tile.group_table of %M {
    ^bb0(%e: i32):
      tile.count %e
    }
    scf.for %tile = %number to %tiles step %count : i32 {
      %group, %row = tile.find_group %tile in %table
      %zero = tile.zero : !sum
      %total = scf.for %k = %c0 to %M step %c128 iter_args(%acc = %zero) -> !sum : i32 {
        %x = tile.gather async [%k, %row] : !lhs {
        ^bb0(%at: i32, %m: i32):
          %twice = arith.addi %m, %m : i32
          %element = alg.load %a[%twice, %at] : <e4m3, 2> -> f32
          tile.yield %element
        }
        %y = tile.fetch %b[%group, %k] box [8, 128] : <e4m3, 2> -> !rhs
        %z = tile.gather async [%k, %row, %c0] : !coarse {
        ^bb0(%at: i32, %m: i32, %n: i32):
          %scale = alg.load %s[%n, %at] : <f32, 2> -> f32
          tile.yield %scale
        }
        %pending = tile.issue %x, %y at [0, 0, 0] depth 128 : !lhs, !rhs -> <64, 8>
        %factor = tile.read %z at [0, 0, 0] : !coarse -> !sum
        %partial = tile.wait %pending : <64, 8> -> !sum
        %next = tile.promote %acc, %partial by %factor : !sum
        scf.yield %next : !sum
      }
    }
  }
}
