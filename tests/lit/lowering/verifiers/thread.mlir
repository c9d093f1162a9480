// The thread dialect's verifiers. Each valid op is followed by its faulty kin.
// RUN: octile-opt %s --split-input-file --verify-diagnostics --allow-unregistered-dialect

%i = "test.values"() : () -> i32
thread.launch "f" work %i (%i : i32)
    attributes {threads = 128, cluster = 1, sharedBytes = 0, occupancy = 1, waves = 1} {
^bb0(%size: i32):
}
// expected-error @below {{needs whole warps, and at most 1024 threads}}
thread.launch "f" work %i (%i : i32)
    attributes {threads = 100, cluster = 1, sharedBytes = 0, occupancy = 1, waves = 1} {
^bb0(%size: i32):
}

// -----

%i = "test.values"() : () -> i32
// expected-error @below {{needs one region argument for each parameter}}
thread.launch "f" work %i (%i : i32)
    attributes {threads = 128, cluster = 1, sharedBytes = 0, occupancy = 1, waves = 1} {
^bb0(%size: i64):
}

// -----

%x = "test.values"() : () -> f32
thread.pin %x, %x : f32, f32
// expected-error @below {{needs one result for each operand}}
thread.pin %x, %x : f32

// -----

%x = "test.values"() : () -> f32
thread.pack bf16 %x, %x
// expected-error @below {{converts only e4m3, e5m2, bf16 and f16}}
thread.pack e8m0 %x, %x

// -----

%i = "test.values"() : () -> i32
thread.unpack e4m3 %i
// expected-error @below {{converts only e4m3, e5m2, bf16 and f16}}
thread.unpack f32 %i

// -----

%address = "test.values"() : () -> i64
thread.load_global %address bytes 8 : f32, f32
// expected-error @below {{must move 1, 2, 4, 8 or 16 bytes}}
thread.load_global %address bytes 12 : f32, f32, f32

// -----

%i = "test.values"() : () -> i32
thread.load_shared %i bytes 2 : i32
// expected-error @below {{an i32 for under 4 bytes}}
thread.load_shared %i bytes 2 : f32

// -----

%address, %x = "test.values"() : () -> (i64, f32)
thread.store_global %address bytes 4, %x : f32
// expected-error @below {{in as many words as they fill}}
thread.store_global %address bytes 8, %x : f32

// -----

%i, %x = "test.values"() : () -> (i32, f32)
thread.store_shared %i bytes 8, %x, %x : f32, f32
// expected-error @below {{needs words of one type}}
thread.store_shared %i bytes 8, %x, %i : f32, i32

// -----

%source, %i = "test.values"() : () -> (i64, i32)
thread.copy %source to %i bytes 16 present %i
// expected-error @below {{must move 4, 8 or 16 bytes}}
thread.copy %source to %i bytes 2 present %i
