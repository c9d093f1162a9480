// The pipe dialect's verifiers. Each valid op is followed by its faulty kin.
// RUN: octile-opt %s --split-input-file --verify-diagnostics --allow-unregistered-dialect

%ring = pipe.ring stages 2 sharers 1 [!tile.operand<64, e4m3>] names ["a"]
// expected-error @below {{needs at least one stage}}
pipe.ring stages 0 sharers 1 [!tile.operand<64, e4m3>] names ["a"]

// -----

// expected-error @below {{a name for each buffer}}
pipe.ring stages 2 sharers 1 [!tile.operand<64, e4m3>] names []

// -----

%ring = pipe.ring stages 2 sharers 1 [!tile.operand<64, e4m3>] names ["a"]
pipe.role "any" warps 4 {
  pipe.produce %ring bytes 8192 {
  ^bb0(%barrier: i32, %a: !tile.operand<64, e4m3>):
  }
}
// expected-error @below {{must be inside a role}}
pipe.produce %ring bytes 8192 {
^bb0(%barrier: i32, %a: !tile.operand<64, e4m3>):
}

// -----

%ring = pipe.ring stages 2 sharers 1 [!tile.operand<64, e4m3>] names ["a"]
pipe.role "any" warps 4 {
  // expected-error @below {{must take the stage's barrier}}
  pipe.produce %ring bytes 8192 {
  ^bb0:
  }
}

// -----

%ring = pipe.ring stages 2 sharers 1 [!tile.operand<64, e4m3>] names ["a"]
pipe.role "any" warps 4 {
  // expected-error @below {{must have the buffers that its ring declares}}
  pipe.produce %ring bytes 8192 {
  ^bb0(%barrier: i32, %a: !tile.operand<128, e4m3>):
  }
}

// -----

%ring = pipe.ring stages 2 sharers 1 [!tile.operand<64, e4m3>] names ["a"]
pipe.role "any" warps 4 {
  %stage, %a = pipe.consume %ring : !tile.operand<64, e4m3>
  pipe.address %a : !tile.operand<64, e4m3>
  pipe.release %stage
}
pipe.role "any" warps 4 {
  %stage, %a = pipe.consume %ring : !tile.operand<64, e4m3>
  pipe.release %stage
  // expected-error @below {{uses a buffer after its stage was released}}
  pipe.address %a : !tile.operand<64, e4m3>
}

// -----

!scales = !tile.scales<[1, 64, 1] by [128, 1, 64]>
%ring = pipe.ring stages 2 sharers 1 [!scales] names ["sa"]
pipe.role "any" warps 4 {
  %first, %sa = pipe.consume %ring : !scales
  pipe.release %first
  %second, %next = pipe.consume %ring : !scales
  pipe.address %sa : !scales
  pipe.release %second
  // expected-error @below {{uses a buffer after the next stage was released}}
  pipe.address %sa : !scales
}

// -----

%ring = pipe.ring stages 2 sharers 1 [!tile.operand<64, e4m3>] names ["a"]
pipe.role "any" warps 4 {
  // expected-error @below {{must be released exactly once}}
  %stage, %a = pipe.consume %ring : !tile.operand<64, e4m3>
}

// -----

%ring = pipe.ring stages 2 sharers 1 [!tile.operand<64, e4m3>] names ["a"]
pipe.role "any" warps 4 {
  // expected-error @below {{must be released exactly once}}
  %stage, %a = pipe.consume %ring : !tile.operand<64, e4m3>
  pipe.release %stage
  pipe.release %stage
}

// -----

%ring = pipe.ring stages 2 sharers 1 [!tile.operand<64, e4m3>] names ["a"]
pipe.role "any" warps 4 {
  %c = "test.values"() : () -> i1
  // expected-error @below {{in the same block}}
  %stage, %a = pipe.consume %ring : !tile.operand<64, e4m3>
  scf.if %c { pipe.release %stage }
}

// -----

%ring = pipe.ring stages 2 sharers 1 [!tile.operand<64, e4m3>] names ["a"]
pipe.role "any" warps 4 {
  // expected-error @below {{must have the buffers that its ring declares}}
  %stage, %a = pipe.consume %ring : !tile.operand<128, e4m3>
  pipe.release %stage
}

// -----

%ring = pipe.ring stages 2 sharers 1 [!tile.operand<64, bf16>] names ["a"]
pipe.role "any" warps 4 {
  pipe.compute %ring teams 2 {
  ^bb0(%member: i32, %a: !tile.operand<64, bf16>):
  }
  // expected-error @below {{needs teams that share the role's warps evenly}}
  pipe.compute %ring teams 3 {
  ^bb0(%member: i32, %a: !tile.operand<64, bf16>):
  }
}
