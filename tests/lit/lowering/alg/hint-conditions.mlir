// RUN: octile-opt %s --hint-conditions | FileCheck %s

// The nearest value that meets the condition takes the place of the guess.
// CHECK: alg.kernel "few" hints {M = 23 : i64}
alg.kernel "few" {
  %M = alg.size "M"
  %c24 = arith.constant 24 : i32
  %few = arith.cmpi slt, %M, %c24 : i32
  alg.when %few
}

// A hint that meets it stays, and one that does not gives way.
// CHECK: alg.kernel "met" hints {M = 7 : i64}
alg.kernel "met" hints {M = 7} {
  %M = alg.size "M"
  %c24 = arith.constant 24 : i32
  %few = arith.cmpi slt, %M, %c24 : i32
  alg.when %few
}

// CHECK: alg.kernel "between" hints {M = 100 : i64, N = 5 : i64}
alg.kernel "between" hints {M = 7, N = 5} {
  %M = alg.size "M"
  %c100 = arith.constant 100 : i32
  %c200 = arith.constant 200 : i32
  %above = arith.cmpi sge, %M, %c100 : i32
  %below = arith.cmpi sle, %M, %c200 : i32
  %both = arith.andi %above, %below : i1
  alg.when %both
}

// CHECK: alg.kernel "never" {
alg.kernel "never" {
  %M = alg.size "M"
  %c0 = arith.constant 0 : i32
  %negative = arith.cmpi slt, %M, %c0 : i32
  alg.when %negative
}
