// RUN: octile-opt %s --sm90-to-nvvm --split-input-file --verify-diagnostics

// LLVM would answer this one by ending the process.
alg.kernel "library_call" {
  %M = alg.size "M"
  thread.launch "library_call" work %M
      attributes {threads = 32, cluster = 1, sharedBytes = 0, occupancy = 1, waves = 1} {
    %x = arith.constant 1.0 : f32
    // expected-error @below {{the GPU back end cannot compile this 'math.tanh'}}
    %y = math.tanh %x : f32
  }
}

// -----

alg.kernel "narrow" {
  %M = alg.size "M"
  thread.launch "narrow" work %M
      attributes {threads = 32, cluster = 1, sharedBytes = 0, occupancy = 1, waves = 1} {
    %x = arith.constant 1.0 : f32
    // expected-error @below {{the GPU back end cannot compile this 'arith.truncf'}}
    %y = arith.truncf %x : f32 to f8E4M3FN
  }
}

// -----

alg.kernel "unplaced" {
  %M = alg.size "M"
  thread.launch "unplaced" work %M
      attributes {threads = 32, cluster = 1, sharedBytes = 0, occupancy = 1, waves = 1} {
    // expected-error @below {{the GPU back end cannot compile this 'thread.alloc'}}
    %buffer = thread.alloc "buffer" bytes 8 alignment 8
  }
}

// -----

// A name never becomes more PTX than a name.
alg.kernel "name" {
  %M = alg.size "M"
  // expected-error @below {{'f() { ret; } .entry g' cannot name a GPU function}}
  thread.launch "f() { ret; } .entry g" work %M
      attributes {threads = 32, cluster = 1, sharedBytes = 0, occupancy = 1, waves = 1} {
  ^bb0:
  }
}
