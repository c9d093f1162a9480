// RUN: octile-opt %s --place-scales | FileCheck %s

// CHECK-LABEL: alg.kernel "copied"
// CHECK:       tile.fetch %s[{{.*}}] box [64, 1] trimmable : <f32, 2> -> !tile.scales<[1, 64, 1] by[128, 1, 8]>
// CHECK:       tile.fetch %s[{{.*}}] box [64, 4] : <f32, 2> -> !tile.scales<[4, 64, 1] by[32, 1, 8]>
// CHECK-NOT:   tile.gather
alg.kernel "copied" {
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %c32 = arith.constant 32 : i32
  %c128 = arith.constant 128 : i32
  %s = alg.tensor input "s" [%M, %M] major 0 : <f32, 2>
  alg.launch {
    %one_block = tile.gather [%c0, %c0, %c0] : !tile.scales<[1, 64, 1] by [128, 1, 8]> {
    ^bb0(%k: i32, %m: i32, %n: i32):
      %block = arith.floordivsi %k, %c128 : i32
      %scale = alg.load %s[%m, %block] : <f32, 2> -> f32
      tile.yield %scale
    }
    %four_blocks = tile.gather [%c0, %c0, %c0] : !tile.scales<[4, 64, 1] by [32, 1, 8]> {
    ^bb0(%k: i32, %m: i32, %n: i32):
      %block = arith.floordivsi %k, %c32 : i32
      %scale = alg.load %s[%m, %block] : <f32, 2> -> f32
      tile.yield %scale
    }
  }
}

// TMA cannot transpose, convert, or start off 16 bytes.
// CHECK-LABEL:   alg.kernel "gathered"
// CHECK-NOT:     tile.fetch
// CHECK-COUNT-3: tile.gather
// CHECK-NOT:     tile.fetch
alg.kernel "gathered" {
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %c128 = arith.constant 128 : i32
  %strided = alg.tensor input "strided" [%M, %M] major 1 : <f32, 2>
  %narrow = alg.tensor input "narrow" [%M, %M] major 0 : <e8m0, 2>
  %s = alg.tensor input "s" [%M, %M] major 0 : <f32, 2>
  alg.launch {
    %transposed = tile.gather [%c0, %c0, %c0] : !tile.scales<[1, 64, 1] by [128, 1, 8]> {
    ^bb0(%k: i32, %m: i32, %n: i32):
      %block = arith.floordivsi %k, %c128 : i32
      %scale = alg.load %strided[%m, %block] : <f32, 2> -> f32
      tile.yield %scale
    }
    %converted = tile.gather [%c0, %c0, %c0] : !tile.scales<[1, 64, 1] by [128, 1, 8]> {
    ^bb0(%k: i32, %m: i32, %n: i32):
      %block = arith.floordivsi %k, %c128 : i32
      %scale = alg.load %narrow[%m, %block] : <e8m0, 2> -> f32
      tile.yield %scale
    }
    %unaligned = tile.gather [%c0, %c0, %c0] : !tile.scales<[1, 64, 1] by [128, 1, 8]> {
    ^bb0(%k: i32, %m: i32, %n: i32):
      %block = arith.floordivsi %k, %c128 : i32
      %shifted = arith.addi %m, %M : i32
      %scale = alg.load %s[%shifted, %block] : <f32, 2> -> f32
      tile.yield %scale
    }
  }
}

// cp.async can transpose, but not convert.
// CHECK-LABEL: alg.kernel "async"
// CHECK:       tile.gather async [
// CHECK:       tile.gather [
alg.kernel "async" {
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %strided = alg.tensor input "strided" [%M, %M] major 1 : <f32, 2>
  %narrow = alg.tensor input "narrow" [%M, %M] major 0 : <e8m0, 2>
  alg.launch attributes {schedule = {async = 1}} {
    %transposed = tile.gather [%c0, %c0, %c0] : !tile.scales<[1, 64, 1] by [128, 1, 8]> {
    ^bb0(%k: i32, %m: i32, %n: i32):
      %scale = alg.load %strided[%m, %c0] : <f32, 2> -> f32
      tile.yield %scale
    }
    %converted = tile.gather [%c0, %c0, %c0] : !tile.scales<[1, 64, 1] by [128, 1, 8]> {
    ^bb0(%k: i32, %m: i32, %n: i32):
      %scale = alg.load %narrow[%m, %c0] : <e8m0, 2> -> f32
      tile.yield %scale
    }
  }
}
