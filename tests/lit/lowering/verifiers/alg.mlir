// RUN: octile-opt %s --split-input-file --verify-diagnostics

alg.kernel "vector_by_value" {
  %N = alg.size "N"
  // expected-error @below {{can pass only a 32-bit input scalar by value}}
  %x = alg.tensor input "x" [%N] major 0 by_value : <f32, 1>
}

// -----

alg.kernel "old_input" {
  %N = alg.size "N"
  %x = alg.tensor input "x" [%N] major 0 : <f32, 1>
  %n = alg.index "n" to %N
  // expected-error @below {{can read the old value only of a tensor that is added into}}
  %value = alg.load old %x[%n] : <f32, 1> -> f32
}

// -----

alg.kernel "first_past_step" {
  %N = alg.size "N"
  %x = alg.tensor input "x" [%N] major 0 : <f32, 1>
  %n = alg.index "n" to %N
  // expected-error @below {{is strided by an axis, a step, and a first element below the step}}
  %value = alg.load %x[%n] strided [0, 2, 2] : <f32, 1> -> f32
}

// -----

alg.kernel "reduced_truth" {
  %N = alg.size "N"
  %n = alg.index "n" to %N
  %count = alg.reduce sum %n over(%n) : i32
  %holds = arith.cmpi slt, %n, %count : i32
  // expected-error @below {{operand #0 must be 32-bit float or 32-bit signless integer}}
  %any = alg.reduce max %holds over(%n) : i1
}

// -----

alg.kernel "two_widths" {
  %K = alg.size "K"
  %x = alg.tensor input "x" [%K] major 0 : <bf16, 1>
  %k = alg.index "k" to %K
  %wide = alg.load %x[%k] : <bf16, 1> -> f32
  %narrow = alg.round %wide to e4m3
  alg.contract %narrow, %narrow over %k
  // expected-error @below {{needs two loads or roundings, both FP8 or of one 16-bit format}}
  alg.contract %wide, %narrow over %k
}
