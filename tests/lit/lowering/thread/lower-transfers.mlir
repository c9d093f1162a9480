// RUN: octile-opt %s --lower-transfers | FileCheck %s \
// RUN:   --implicit-check-not='{{tile.fetch|tile.gather|pipe.put}}'

!operand = !tile.operand<128, e4m3>
!tall = !tile.operand<384, e4m3>
!scale = !tile.scales<[1, 1, 1] by [128, 64, 8]>

// A map's dimensions start with the contiguous axis. A box has at most 256 rows.
// CHECK-LABEL: alg.kernel "two_boxes"
// CHECK:       ^bb0(%[[BARRIER:.*]]: i32,
// CHECK:       %[[MAP:.*]] = sm90.tensor_map %a axes [1, 0] box [128, 192] swizzle 128
// CHECK:       sm90.tma_load %[[MAP]][%M, %c0{{.*}}] to %{{.*}} barrier %[[BARRIER]]{{$}}
// CHECK:       sm90.tma_load %{{.*}}[%M, %c192{{.*}}] to %{{.*}} barrier %[[BARRIER]]{{$}}
alg.kernel "two_boxes" {
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %a = alg.tensor input "a" [%M, %M] major 1 : <e4m3, 2>
  alg.launch {
    %ring = pipe.ring stages 4 sharers 1 [!tall] names ["a"]
    pipe.role "loader" warps 1 solo {
      pipe.produce %ring bytes 49152 {
      ^bb0(%barrier: i32, %buffer: !tall):
        %x = tile.fetch %a[%c0, %M] box [384, 128] : <e4m3, 2> -> !tall
        pipe.put %x in %buffer : !tall
      }
    }
  }
}

// A tensor may be shorter than a trimmable box. The host then trims the box, and fewer bytes come.
// If it is longer, its last tile comes in strips.
// CHECK-LABEL: alg.kernel "trimmed"
// CHECK:       %[[ROWS:.*]] = arith.minsi %M, %c128
// CHECK:       %[[KEPT:.*]] = arith.muli %[[ROWS]], %c128
// CHECK:       %[[MISSING:.*]] = arith.subi %c16384{{.*}}, %[[KEPT]]
// CHECK:       %[[IN_STRIPS:.*]] = arith.cmpi slt, %[[COVERED:[0-9]+]],
// CHECK:       %[[FEWER:.*]] = arith.select %[[IN_STRIPS]], %{{.*}}, %[[MISSING]]
// CHECK:       pipe.produce %{{.*}} bytes 32768 trimmed %[[FEWER]]
// CHECK:       scf.if %[[IN_STRIPS]]
// CHECK:       scf.for %{{.*}} to %[[COVERED]] step %c32
// CHECK:       sm90.tensor_map %a axes [1, 0] box [128, 32] swizzle 128 :
// CHECK:       } else {
// CHECK:       sm90.tensor_map %a axes [1, 0] box [128, 128] swizzle 128 trim 1 :
// CHECK:       sm90.tensor_map %b axes [1, 0] box [128, 128] swizzle 128 :
alg.kernel "trimmed" {
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %c128 = arith.constant 128 : i32
  %a = alg.tensor input "a" [%M, %M] major 1 : <e4m3, 2>
  %b = alg.tensor input "b" [%c128, %M] major 1 : <e4m3, 2>
  alg.launch {
    %ring = pipe.ring stages 4 sharers 1 [!operand, !operand] names ["a", "b"]
    pipe.role "loader" warps 1 solo {
      pipe.produce %ring bytes 32768 {
      ^bb0(%barrier: i32, %first: !operand, %second: !operand):
        %x = tile.fetch %a[%c0, %M] box [128, 128] trimmable : <e4m3, 2> -> !operand
        pipe.put %x in %first : !operand
        %y = tile.fetch %b[%c0, %M] box [128, 128] trimmable : <e4m3, 2> -> !operand
        pipe.put %y in %second : !operand
      }
    }
  }
}

// Each CTA copies its half to both. A prefetch goes nowhere.
// CHECK-LABEL: alg.kernel "multicast"
// CHECK:       tile.rank
// CHECK:       sm90.tensor_map %a axes [1, 0] box [128, 64]
// CHECK:       sm90.tma_load {{.*}} multicast %c3_i32
// CHECK-NOT:   sm90.tma_load
// CHECK:       sm90.tma_prefetch %{{.*}}[%M, %c0
alg.kernel "multicast" {
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %a = alg.tensor input "a" [%M, %M] major 1 : <e4m3, 2>
  alg.launch attributes {schedule = {cluster = 2}} {
    %ring = pipe.ring stages 4 sharers 2 [!operand] names ["a"]
    pipe.role "loader" warps 1 solo {
      pipe.produce %ring bytes 16384 {
      ^bb0(%barrier: i32, %buffer: !operand):
        %x = tile.fetch %a[%c0, %M] box [128, 128] multicast : <e4m3, 2> -> !operand
        pipe.put %x in %buffer : !operand
      }
    }
    pipe.role "prefetcher" warps 1 solo early {
      %x = tile.fetch %a[%c0, %M] box [128, 128] : <e4m3, 2> -> !operand
      pipe.prefetch %x : !operand
    }
  }
}

// The 32 lanes load the scales of 32 steps before the first of those stages is waited for.
// CHECK-LABEL: alg.kernel "gathered"
// CHECK:       scf.for %[[BATCH:.*]] = %c0{{.*}} to %M step %c4096
// CHECK:         %[[SCALE:.*]] = alg.load %s
// CHECK:         scf.for %{{.*}} = %[[BATCH]] to %{{.*}} step %c128
// CHECK:           pipe.produce
// CHECK:             scf.if
// CHECK:               thread.store_shared %{{.*}} bytes 4, %[[SCALE]]
alg.kernel "gathered" {
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %c128 = arith.constant 128 : i32
  %s = alg.tensor input "s" [%M, %M] major 1 : <f32, 2>
  alg.launch {
    %ring = pipe.ring stages 4 sharers 1 [!scale] names ["a"]
    pipe.role "scale warp" warps 1 {
      scf.for %k = %c0 to %M step %c128 : i32 {
        pipe.produce %ring bytes 0 {
        ^bb0(%barrier: i32, %buffer: !scale):
          %z = tile.gather [%k, %c0, %c0] : !scale {
          ^bb0(%at: i32, %m: i32, %n: i32):
            %scale = alg.load %s[%n, %at] : <f32, 2> -> f32
            tile.yield %scale
          }
          pipe.put %z in %buffer : !scale
        }
      }
    }
  }
}

// The rows from a range's end on are left out too, though the tensor has whole tiles.
// CHECK-LABEL: alg.kernel "early_end"
// CHECK:       %[[END:.*]] = arith.minsi {{.*}}%M
// CHECK:       arith.maxsi %[[END]], %c1_
// CHECK:       sm90.tensor_map %a axes [1, 0] box [128, 32]
alg.kernel "early_end" {
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %c256 = arith.constant 256 : i32
  %a = alg.tensor input "a" [%c256, %c256] major 1 : <e4m3, 2>
  alg.launch {
    %ring = pipe.ring stages 4 sharers 1 [!operand] names ["a"]
    pipe.role "loader" warps 1 solo {
      pipe.produce %ring bytes 16384 {
      ^bb0(%barrier: i32, %buffer: !operand):
        %x = tile.fetch %a[%c0, %c0] box [128, 128] trimmable end %M : <e4m3, 2> -> !operand
        pipe.put %x in %buffer : !operand
      }
    }
  }
}
