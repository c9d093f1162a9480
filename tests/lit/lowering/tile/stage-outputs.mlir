// RUN: octile-opt %s --stage-outputs | FileCheck %s

!sum = !tile.fragment<64, 64>

// CHECK-LABEL: alg.kernel "staged"
// CHECK:       %[[BUFFERS:.*]] = tile.staging "d" : <bf16, columns = 64, boxes = 1, buffers = 1>
// CHECK:       tile.store %{{.*}} through %[[BUFFERS]]
alg.kernel "staged" {
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %d = alg.tensor output "d" [%M, %M] major 1 : <bf16, 2>
  alg.launch attributes {schedule = {chunk = 64, columns = 64, staging_bytes = 2048}} {
    %total = tile.zero : !sum
    tile.map [%c0, %c0] shape [64, 64] vectors [1, 4] blocks [1, 1] (%total : !sum) {
    ^bb0(%m: i32, %n: i32, %value: f32):
      tile.store %value, %d[%m, %n] : f32, <bf16, 2>
    }
  }
}

// TMA adds into f32, so the old value is never loaded. The boxes shrink to fit the buffer.
// CHECK-LABEL: alg.kernel "added"
// CHECK:       tile.staging "d" : <f32, columns = 16, boxes = 1, buffers = 1>
// CHECK:       ^bb0({{.*}}, %[[VALUE:.*]]: f32):
// CHECK-NEXT:    tile.store add %[[VALUE]], {{.*}} through
alg.kernel "added" {
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %d = alg.tensor accumulate "d" [%M, %M] major 1 : <f32, 2>
  alg.launch attributes {schedule = {chunk = 64, columns = 64, staging_bytes = 1024}} {
    %total = tile.zero : !sum
    tile.map [%c0, %c0] shape [64, 64] vectors [1, 4] blocks [1, 1] (%total : !sum) {
    ^bb0(%m: i32, %n: i32, %value: f32):
      %old = alg.load %d[%m, %n] : <f32, 2> -> f32
      %new = arith.addf %old, %value : f32
      tile.store %new, %d[%m, %n] : f32, <f32, 2>
    }
  }
}

// Threads store what does not form boxes: a transposed output, scattered rows, and rows whose
// length is no multiple of 16 bytes.
// CHECK-LABEL: alg.kernel "direct"
// CHECK-NOT:   tile.staging
alg.kernel "direct" {
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %c100 = arith.constant 100 : i32
  %to = alg.tensor input "to" [%M] major 0 : <i32, 1>
  %transposed = alg.tensor output "transposed" [%M, %M] major 1 : <bf16, 2>
  %scattered = alg.tensor output "scattered" [%M, %M] major 1 : <bf16, 2>
  %odd = alg.tensor output "odd" [%M, %c100] major 1 : <bf16, 2>
  alg.launch attributes {schedule = {chunk = 64, columns = 64, staging_bytes = 8192}} {
    %total = tile.zero : !sum
    tile.map [%c0, %c0] shape [64, 64] vectors [1, 4] blocks [1, 1] (%total : !sum) {
    ^bb0(%m: i32, %n: i32, %value: f32):
      %place = alg.load %to[%m] : <i32, 1> -> i32
      tile.store %value, %transposed[%n, %m] : f32, <bf16, 2>
      tile.store %value, %scattered[%place, %n] : f32, <bf16, 2>
      tile.store %value, %odd[%m, %n] : f32, <bf16, 2>
    }
  }
}
