// RUN: octile-opt %s --preload-inputs | FileCheck %s

!lhs = !tile.operand<64, e4m3>
!rhs = !tile.operand<8, e4m3>
!sum = !tile.fragment<64, 8>

// Each of the first steps asks for 16 rows of the residual. A bias is too small to form boxes.
// CHECK:     scf.for
// CHECK:       tile.preload %residual[{{.*}}] box [16, 8] if
// CHECK-NOT:   tile.preload
// CHECK:     tile.map
// CHECK:       alg.load %residual
alg.kernel "residual" {
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %c128 = arith.constant 128 : i32
  %a = alg.tensor input "a" [%M, %M] major 1 : <e4m3, 2>
  %b = alg.tensor input "b" [%M, %M] major 1 : <e4m3, 2>
  %d = alg.tensor output "d" [%M, %M] major 1 : <f32, 2>
  %residual = alg.tensor input "residual" [%M, %M] major 1 : <f32, 2>
  %bias = alg.tensor input "bias" [%M] major 0 : <f32, 1>
  alg.launch attributes {schedule = {rows = 64, columns = 8, preload = 1}} {
    tile.for_each (%c0, %c0) to (%M, %M) step [64, 8] limits (%M, %M) {
    ^bb0(%row: i32, %column: i32):
      %zero = tile.zero : !sum
      %total = scf.for %k = %c0 to %M step %c128 iter_args(%acc = %zero) -> !sum : i32 {
        %x = tile.fetch %a[%row, %k] box [64, 128] : <e4m3, 2> -> !lhs
        %y = tile.fetch %b[%column, %k] box [8, 128] : <e4m3, 2> -> !rhs
        %pending = tile.issue %x, %y at [0, 0, 0] depth 128 : !lhs, !rhs -> <64, 8>
        %partial = tile.wait %pending : <64, 8> -> !sum
        %next = tile.promote %acc, %partial : !sum
        scf.yield %next : !sum
      }
      tile.map [%row, %column] shape [64, 8] vectors [1, 4] blocks [1, 1] (%total : !sum) {
      ^bb0(%m: i32, %n: i32, %value: f32):
        %old = alg.load %residual[%m, %n] : <f32, 2> -> f32
        %shift = alg.load %bias[%n] : <f32, 1> -> f32
        %shifted = arith.addf %value, %shift : f32
        %new = arith.addf %shifted, %old : f32
        tile.store %new, %d[%m, %n] : f32, <f32, 2>
      }
    }
  }
}
