// The sm90 dialect's verifiers. Each valid op is followed by its faulty kin.
// RUN: octile-opt %s --split-input-file --verify-diagnostics --allow-unregistered-dialect

%i = "test.values"() : () -> i32
sm90.launch "f" work %i (%i : i32)
    attributes {threads = 128, cluster = 1, sharedBytes = 0, occupancy = 1, waves = 1} {
^bb0(%size: i32):
}
// expected-error @below {{needs whole warps, and at most 1024 threads}}
sm90.launch "f" work %i (%i : i32)
    attributes {threads = 100, cluster = 1, sharedBytes = 0, occupancy = 1, waves = 1} {
^bb0(%size: i32):
}

// -----

%i = "test.values"() : () -> i32
// expected-error @below {{needs one region argument for each parameter}}
sm90.launch "f" work %i (%i : i32)
    attributes {threads = 128, cluster = 1, sharedBytes = 0, occupancy = 1, waves = 1} {
^bb0(%size: i64):
}

// -----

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

%x = "test.values"() : () -> f32
sm90.pin %x, %x : f32, f32
// expected-error @below {{needs one result for each operand}}
sm90.pin %x, %x : f32

// -----

%x = "test.values"() : () -> f32
sm90.pack bf16 %x, %x
// expected-error @below {{converts only e4m3, e5m2, bf16 and f16}}
sm90.pack e8m0 %x, %x

// -----

%i = "test.values"() : () -> i32
sm90.unpack e4m3 %i
// expected-error @below {{converts only e4m3, e5m2, bf16 and f16}}
sm90.unpack f32 %i

// -----

%address = "test.values"() : () -> i64
sm90.load_global %address bytes 8 : f32, f32
// expected-error @below {{must move 1, 2, 4, 8 or 16 bytes}}
sm90.load_global %address bytes 12 : f32, f32, f32

// -----

%i = "test.values"() : () -> i32
sm90.load_shared %i bytes 2 : i32
// expected-error @below {{an i32 for under 4 bytes}}
sm90.load_shared %i bytes 2 : f32

// -----

%address, %x = "test.values"() : () -> (i64, f32)
sm90.store_global %address bytes 4, %x : f32
// expected-error @below {{in as many words as they fill}}
sm90.store_global %address bytes 8, %x : f32

// -----

%i, %x = "test.values"() : () -> (i32, f32)
sm90.store_shared %i bytes 8, %x, %x : f32, f32
// expected-error @below {{needs words of one type}}
sm90.store_shared %i bytes 8, %x, %i : f32, i32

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

%i = "test.values"() : () -> i32
sm90.barrier_arrive %i rank %i
sm90.barrier_arrive %i expect %i
// expected-error @below {{can expect bytes only on its own CTA's barrier}}
sm90.barrier_arrive %i rank %i expect %i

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

// -----

%source, %i = "test.values"() : () -> (i64, i32)
sm90.copy %source to %i bytes 16 present %i
// expected-error @below {{must move 4, 8 or 16 bytes}}
sm90.copy %source to %i bytes 2 present %i
