// RUN: octile-opt %s --split-input-file --verify-diagnostics

%address = arith.constant 0 : i32
// expected-error @below {{gives one word for each of 4 matrices}}
%m:2 = sm89.load_matrix %address : i32, i32

// -----

%w = arith.constant 0 : i32
%s = arith.constant 0.0 : f32
// expected-error @below {{multiplies 4 words by 2, and adds into 4 sums}}
%d:4 = sm89.mma e4m3 (%w, %w), e4m3 (%w, %w) into (%s, %s, %s, %s) : f32, f32, f32, f32

// -----

%w = arith.constant 0 : i32
%s = arith.constant 0.0 : f32
// expected-error @below {{multiplies only FP8 by FP8, bf16 by bf16, and f16 by f16}}
%d:4 = sm89.mma e4m3 (%w, %w, %w, %w), bf16 (%w, %w) into (%s, %s, %s, %s) : f32, f32, f32, f32
