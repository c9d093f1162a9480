// RUN: octile-opt %s --lower-copies | FileCheck %s --implicit-check-not='{{tile.gather|pipe.put}}'

!operand = !tile.operand<128, e4m3>
!scales = !tile.scales<[2, 8, 1] by [64, 1, 8]>

// Each of 64 threads loads two of the tokens ahead of the K loop, and copies 16 pieces in it.
// CHECK-LABEL:    alg.kernel "rows"
// CHECK-COUNT-2:  alg.load %token
// CHECK-NOT:      alg.load
// CHECK:          scf.for
// CHECK-NOT:        alg.load
// CHECK:            thread.shuffle index %{{.*}} width 8
// CHECK:            thread.address %a alignment 16
// CHECK-COUNT-16:   thread.copy %{{.*}} bytes 16 present
// CHECK-NOT:        thread.copy
alg.kernel "rows" {
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %c128 = arith.constant 128 : i32
  %a = alg.tensor input "a" [%M, %M] major 1 : <e4m3, 2>
  %token = alg.tensor input "token" [%M] major 0 : <i32, 1>
  alg.launch {
    %ring = pipe.ring stages 4 sharers 1 [!operand] names ["a"]
    pipe.role "copier" warps 2 {
      scf.for %k = %c0 to %M step %c128 : i32 {
        pipe.produce async %ring bytes 0 {
        ^bb0(%barrier: i32, %buffer: !operand):
          %x = tile.gather async [%k, %c0] : !operand {
          ^bb0(%element: i32, %m: i32):
            %t = alg.load %token[%m] : <i32, 1> -> i32
            %value = alg.load %a[%t, %element] : <e4m3, 2> -> f32
            tile.yield %value
          }
          pipe.put %x in %buffer : !operand
        }
      }
    }
  }
}

// Eight lanes have a row each, whose token serves both blocks.
// CHECK-LABEL: alg.kernel "scales"
// CHECK:       alg.load %token
// CHECK-NOT:   alg.load
// CHECK:       %[[HAS_ROW:.*]] = arith.cmpi slt, %{{.*}}, %c8_
// CHECK-NOT:   alg.load
// CHECK:       scf.for
// CHECK-NOT:     alg.load
// CHECK:         scf.if %[[HAS_ROW]]
// CHECK:           thread.copy %{{.*}} bytes 4 present
// CHECK:         scf.if
// CHECK:           thread.copy %{{.*}} bytes 4 present
// CHECK-NOT:     thread.copy
alg.kernel "scales" {
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %c64 = arith.constant 64 : i32
  %c128 = arith.constant 128 : i32
  %s = alg.tensor input "s" [%M, %M] major 1 : <f32, 2>
  %token = alg.tensor input "token" [%M] major 0 : <i32, 1>
  alg.launch {
    %ring = pipe.ring stages 4 sharers 1 [!scales] names ["s"]
    pipe.role "copier" warps 1 {
      scf.for %k = %c0 to %M step %c128 : i32 {
        pipe.produce async %ring bytes 0 {
        ^bb0(%barrier: i32, %buffer: !scales):
          %x = tile.gather async [%k, %c0, %c0] : !scales {
          ^bb0(%element: i32, %m: i32, %n: i32):
            %t = alg.load %token[%m] : <i32, 1> -> i32
            %block = arith.floordivsi %element, %c64 : i32
            %value = alg.load %s[%t, %block] : <f32, 2> -> f32
            tile.yield %value
          }
          pipe.put %x in %buffer : !scales
        }
      }
    }
  }
}
