// The sm90 dialect's verifiers. Each valid op is followed by its faulty kin.
// RUN: octile-opt %s --split-input-file --verify-diagnostics --allow-unregistered-dialect

%a = "test.values"() : () -> !alg.tensor<e4m3, 2>
sm90.tensor_map %a axes [1, 0] box [128, 256] swizzle 128 : <e4m3, 2>
// expected-error @below {{needs box extents from 1 to 256}}
sm90.tensor_map %a axes [1, 0] box [128, 257] swizzle 128 : <e4m3, 2>

// -----

%a = "test.values"() : () -> !alg.tensor<e4m3, 2>
// expected-error @below {{needs one axis and one box extent}}
sm90.tensor_map %a axes [1] box [128] swizzle 128 : <e4m3, 2>

// -----

%a = "test.values"() : () -> !alg.tensor<e4m3, 2>
// expected-error @below {{needs a swizzle of 0, 32, 64 or 128 bytes}}
sm90.tensor_map %a axes [1, 0] box [16, 8] swizzle 16 : <e4m3, 2>

// -----

%a = "test.values"() : () -> !alg.tensor<e4m3, 2>
// expected-error @below {{needs box rows of a multiple of 16 bytes}}
sm90.tensor_map %a axes [1, 0] box [24, 8] swizzle 0 : <e4m3, 2>

// -----

%a = "test.values"() : () -> !alg.tensor<e4m3, 2>
// expected-error @below {{as wide as any swizzle}}
sm90.tensor_map %a axes [1, 0] box [64, 8] swizzle 128 : <e4m3, 2>

// -----

%i = "test.values"() : () -> i32
sm90.store_matrix %i, %i, %i
// expected-error @below {{must move 1, 2, 4, 8 or 16 bytes}}
sm90.store_matrix %i, %i, %i, %i

// -----

%i, %x = "test.values"() : () -> (i32, f32)
sm90.store_remote rank %i address %i barrier %i, %x, %x
// expected-error @below {{must move 1, 2, 4, 8 or 16 bytes}}
sm90.store_remote rank %i address %i barrier %i, %x, %x, %x

// -----

%x = "test.values"() : () -> f32
sm90.wgmma_seed %x, %x, %x, %x : <8>
// expected-error @below {{needs 8 registers for 16 columns}}
sm90.wgmma_seed %x, %x, %x, %x : <16>

// -----

%i = "test.values"() : () -> i32
sm90.wgmma e4m3 %i, e5m2 %i layout 0 slot 0 : <256>
// expected-error @below {{needs a multiple of 8 columns, up to 256}}
sm90.wgmma e4m3 %i, e5m2 %i layout 0 slot 0 : <264>

// -----

%i = "test.values"() : () -> i32
// expected-error @below {{multiplies only FP8 by FP8, bf16 by bf16, and f16 by f16}}
sm90.wgmma bf16 %i, e5m2 %i layout 0 slot 0 : <8>

// -----

%i = "test.values"() : () -> i32
// expected-error @below {{needs either a slot to overwrite or an accumulator}}
sm90.wgmma e4m3 %i, e5m2 %i layout 0 : <8>

// -----

%i, %c = "test.values"() : () -> (i32, i1)
%p = sm90.wgmma e4m3 %i, e5m2 %i layout 0 slot 0 : <8>
sm90.wgmma_read %p : <8> -> f32, f32, f32, f32
// expected-error @below {{needs 4 registers for 8 columns}}
sm90.wgmma_read %p : <8> -> f32, f32

// -----

%i, %c = "test.values"() : () -> (i32, i1)
%p = sm90.wgmma e4m3 %i, e5m2 %i layout 0 slot 0 : <8>
scf.if %c {
  // expected-error @below {{must be in the block that issued its accumulator}}
  sm90.wgmma_read %p : <8> -> f32, f32, f32, f32
}
