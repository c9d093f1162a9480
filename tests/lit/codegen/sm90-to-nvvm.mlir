// RUN: octile-opt %s --sm90-to-nvvm | FileCheck %s
// RUN: octile-opt %s --print-ptx -o /dev/null > %t.ptx
// RUN: FileCheck %s --check-prefix=PTX < %t.ptx
// RUN: %if ptxas %{ ptxas --gpu-name=sm_90a --verbose %t.ptx -o %t.cubin 2>&1 | not grep C75 %}

// CHECK: llvm.mlir.global external @octile$shared() {addr_space = 3 : i32, alignment = 1024 : i64}
// PTX:   .version 8.7
// PTX:   .target sm_90a
// PTX:   .extern .shared .align 1024 .b8 octile$shared[];

alg.kernel "ops" {
  %M = alg.size "M"
  %a = alg.tensor input "a" [%M, %M] major 1 : <e4m3, 2>
  %d = alg.tensor output "d" [%M, %M] major 1 : <f32, 2>
  %a_map = sm90.tensor_map %a axes [1, 0] box [128, 64] swizzle 128 : <e4m3, 2>
  %d_address = thread.address %d alignment 16 : <f32, 2>

  // CHECK-NOT:   alg.
  // CHECK-LABEL: llvm.func @header(
  // CHECK-SAME:    !llvm.ptr {llvm.align = 64 : i64, llvm.byval = !llvm.array<128 x i8>, nvvm.grid_constant}
  // CHECK-SAME:    nvvm.cluster_dim = array<i32: 2, 1, 1>, nvvm.kernel
  // CHECK-SAME:    nvvm.maxntid = array<i32: 384, 1, 1>, nvvm.minctasm = 1
  // CHECK:       nvvm.setmaxregister decrease 40
  // CHECK:       nvvm.setmaxregister increase 232
  // PTX-LABEL:   .entry header(
  // PTX-NEXT:      .param .align 64 .b8 header_param_0[128],
  // PTX-NEXT:      .param .u64 header_param_1,
  // PTX-NEXT:      .param .u32 header_param_2
  // PTX-DAG:     .maxntid 384
  // PTX-DAG:     .minnctapersm 1
  // PTX-DAG:     .reqnctapercluster 2, 1, 1
  thread.launch "header" work %M (%a_map, %d_address, %M : !sm90.map, i64, i32)
      attributes {threads = 384, cluster = 2, sharedBytes = 0, occupancy = 1, waves = 1} {
  ^bb0(%map: !sm90.map, %out: i64, %rows: i32):
    thread.role "loader"
    sm90.set_registers 40
    sm90.set_registers increase 232
  }

  // Constant offsets end up in the instruction, and no global load is a non-coherent one.
  // CHECK-LABEL: llvm.func @memory(
  // CHECK:       llvm.load {{.*}} {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xf32>
  // PTX-LABEL:   .entry memory(
  // PTX:         griddepcontrol.wait;
  // PTX:         ld.global.v4.b32 {{.*}}, [%rd{{[0-9]+}}+64];
  // PTX:         prefetch.global.L2
  // PTX:         st.shared.v4.b32 [%r{{[0-9]+}}],
  // PTX:         {{bar|barrier}}.sync 1, 128;
  // PTX:         ld.shared.b8 %r{{s?[0-9]+}}, [octile$shared+1024];
  // PTX:         st.global.b16
  // PTX:         red{{.*}}.global.add.v2.f32
  // PTX:         trap;
  // PTX:         stmatrix.sync.aligned.m8n8.x2.trans.shared.b16
  // PTX:         st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [%r{{[0-9]+}}], {%r
  // PTX:         st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.f32 [%r{{[0-9]+}}], %r
  // PTX:         griddepcontrol.launch_dependents;
  thread.launch "memory" work %M (%d_address, %M : i64, i32)
      attributes {threads = 128, cluster = 2, sharedBytes = 4096, occupancy = 2, waves = 1, dependent} {
  ^bb0(%out: i64, %offset: i32):
    %c1 = arith.constant 1 : i32
    %c64 = arith.constant 64 : i64
    %barrier = thread.alloc "barrier" bytes 8 alignment 8 offset 0
    %buffer = thread.alloc "buffer" bytes 2048 alignment 1024 offset 1024
    sm90.grid_wait
    %from = arith.addi %out, %c64 : i64
    %x:4 = thread.load_global %from bytes 16 : f32, f32, f32, f32
    thread.prefetch %out
    %to = arith.addi %buffer, %offset : i32
    thread.store_shared %to bytes 16, %x#0, %x#1, %x#2, %x#3 : f32, f32, f32, f32
    thread.sync_threads 1 threads 128
    %byte = thread.load_shared %buffer bytes 1 : i32
    thread.store_global %out bytes 2, %byte : i32
    thread.add_global %out bytes 8, %x#0, %x#1 : f32, f32
    %holds = arith.cmpi ne, %byte, %c1 : i32
    thread.assert %holds, "the byte is 1"
    sm90.store_matrix transpose %to, %byte, %offset
    sm90.store_remote rank %c1 address %to barrier %barrier, %x#0, %x#1
    sm90.store_remote rank %c1 address %to barrier %barrier, %x#2
    sm90.grid_release
  }

  // A flag is lowered only once every lane has seen it.
  // PTX-LABEL:   .entry flags(
  // PTX:         st.release.gpu.global.b64 [[FLAG:\[%rd[0-9]+\]]], [[RAISED:[0-9]+]];
  // PTX:         [[SPIN:\$L__BB[0-9_]+]]:
  // PTX:         ld.acquire.gpu.global.b64 {{.*}}, [[FLAG]];
  // PTX-NEXT:    setp{{.*}}, [[RAISED]];
  // PTX-NEXT:    bra [[SPIN]];
  // PTX:         bar.warp.sync -1;
  // PTX-NEXT:    st.relaxed.gpu.global.b64 [[FLAG]], 0;
  thread.launch "flags" work %M (%d_address : i64)
      attributes {threads = 32, cluster = 1, sharedBytes = 0, occupancy = 1, waves = 1} {
  ^bb0(%flag: i64):
    thread.flag_raise %flag
    thread.flag_take %flag
  }

  // A remote arrive keeps the default scope, and a wait is a loop of one instruction.
  // CHECK-LABEL: llvm.func @barriers(
  // CHECK:       %[[PEER:.*]] = nvvm.mapa
  // CHECK-NEXT:  nvvm.mbarrier.arrive %[[PEER]] : !llvm.ptr<7>
  // PTX-LABEL:   .entry barriers(
  // PTX:         mbarrier.init.shared.b64 [octile$shared+8]
  // PTX:         fence.mbarrier_init.release.cluster;
  // PTX:         barrier.cluster.arrive.relaxed.aligned;
  // PTX:         barrier.cluster.wait.aligned;
  // PTX:         mbarrier.arrive.expect_tx
  // PTX:         mbarrier.arrive.{{(release.cta.)?}}shared.b64
  // PTX:         mapa.shared::cluster.u32
  // PTX:         mbarrier.arrive.{{(release.cta.)?}}shared::cluster.b64 _
  // PTX:         [[AGAIN:\$L__BB[0-9_]+]]:
  // PTX:         mbarrier.try_wait.parity.{{(acquire.cta.)?}}shared.b64
  // PTX:         bra [[AGAIN]];
  // PTX:         bar.warp.sync -1;
  thread.launch "barriers" work %M (%M : i32)
      attributes {threads = 32, cluster = 2, sharedBytes = 16, occupancy = 1, waves = 1} {
  ^bb0(%n: i32):
    %barrier = thread.alloc "barrier" bytes 8 alignment 8 offset 8
    thread.barrier_init %barrier count 3
    sm90.fence barrier_init
    sm90.cluster_arrive
    sm90.cluster_wait
    sm90.arrive_expecting %barrier bytes %n
    thread.barrier_arrive %barrier
    sm90.arrive_remote %barrier rank %n
    thread.barrier_wait %barrier parity %n
    thread.sync_warp
  }

  // A tensor map is used where it lies, among the parameters.
  // CHECK-LABEL: llvm.func @tma(
  // PTX-LABEL:   .entry tma(
  // PTX-NOT:     .local
  // PTX-NOT:     prefetch
  // PTX:         prefetch.tensormap
  // PTX-NOT:     tensormap
  // PTX:         cp.async.bulk.prefetch.tensor.2d.L2.global.tile
  // PTX:         cp.async.bulk.tensor.2d.shared::cta.global.tile.mbarrier::complete_tx::bytes [
  // PTX:         cp.async.bulk.tensor.2d.shared::cluster.global.tile.mbarrier::complete_tx::bytes.multicast::cluster
  // PTX:         fence.proxy.async.shared::cta;
  // PTX:         cp.async.bulk.tensor.2d.global.shared::cta.tile.bulk_group
  // PTX:         cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.tile.bulk_group
  // PTX:         cp.async.bulk.commit_group;
  // PTX:         cp.async.bulk.wait_group.read 1;
  thread.launch "tma" work %M (%a_map, %M : !sm90.map, i32)
      attributes {threads = 32, cluster = 2, sharedBytes = 9216, occupancy = 1, waves = 1} {
  ^bb0(%map: !sm90.map, %n: i32):
    %c0 = arith.constant 0 : i32
    %c3 = arith.constant 3 : i32
    %box = thread.alloc "box" bytes 8192 alignment 1024 offset 0
    %barrier = thread.alloc "barrier" bytes 8 alignment 8 offset 8192
    %leader = sm90.elect
    scf.if %leader {
      sm90.tma_prefetch %map
      sm90.tma_prefetch %map[%c0, %n]
      sm90.tma_load %map[%c0, %n] to %box barrier %barrier
      sm90.tma_load %map[%c0, %n] to %box barrier %barrier multicast %c3
      sm90.fence async_proxy
      sm90.tma_store %map[%c0, %n] from %box
      sm90.tma_store add %map[%c0, %n] from %box
      sm90.tma_commit
      sm90.tma_wait 1
    }
  }

  // The first value goes into the low bits, and PTX names it last.
  // CHECK-LABEL: llvm.func @conversions(
  // PTX-LABEL:   .entry conversions(
  // PTX:         ld.global.v2.b32 {[[LOW:%r[0-9]+]], [[HIGH:%r[0-9]+]]}
  // PTX-DAG:     cvt.rn.satfinite.e4m3x2.f32 {{%rs[0-9]+}}, [[HIGH]], [[LOW]];
  // PTX-DAG:     cvt.rn.satfinite.e5m2x2.f32 {{%rs[0-9]+}}, [[HIGH]], [[LOW]];
  // PTX-DAG:     cvt.rn.bf16x2.f32 {{%r[0-9]+}}, [[HIGH]], [[LOW]];
  // PTX-DAG:     cvt.rn.f16x2.f32 {{%r[0-9]+}}, [[HIGH]], [[LOW]];
  // PTX:         st.global.v4
  // PTX-DAG:     cvt.rn.f16x2.e4m3x2
  // PTX-DAG:     cvt.f32.f16
  // PTX-DAG:     cvt.f32.bf16
  thread.launch "conversions" work %M (%d_address, %M : i64, i32)
      attributes {threads = 32, cluster = 1, sharedBytes = 0, occupancy = 1, waves = 1} {
  ^bb0(%out: i64, %word: i32):
    %x:2 = thread.load_global %out bytes 8 : f32, f32
    %e4m3 = thread.pack e4m3 %x#0, %x#1
    %e5m2 = thread.pack e5m2 %x#0, %x#1
    %bf16 = thread.pack bf16 %x#0, %x#1
    %f16 = thread.pack f16 %x#0, %x#1
    thread.store_global %out bytes 16, %e4m3, %e5m2, %bf16, %f16 : i32, i32, i32, i32
    thread.sync_warp
    %p:2 = thread.unpack e4m3 %word
    %q:2 = thread.unpack bf16 %word
    thread.store_global %out bytes 16, %p#0, %p#1, %q#0, %q#1 : f32, f32, f32, f32
  }

  // Arithmetic rounds as IEEE 754 says, and nothing is contracted.
  // CHECK-LABEL: llvm.func @arithmetic(
  // CHECK:       llvm.ashr
  // PTX-LABEL:   .entry arithmetic(
  // PTX:         mul.rn.f32
  // PTX:         add.rn.f32
  // PTX:         div.rn.f32
  // PTX:         sqrt.rn.f32
  // PTX:         fma.rn.f32
  // PTX:         max.f32
  // PTX:         ex2.approx.ftz.f32
  // PTX:         ex2.approx.f32
  // PTX:         lg2.approx.f32
  // PTX:         rsqrt.approx.ftz.f32
  // PTX:         rcp.approx.f32
  // PTX:         rcp.approx.ftz.f32
  // PTX:         shfl.sync.bfly.b32
  thread.launch "arithmetic" work %M (%d_address, %M : i64, i32)
      attributes {threads = 32, cluster = 1, sharedBytes = 0, occupancy = 1, waves = 1} {
  ^bb0(%out: i64, %n: i32):
    %x:2 = thread.load_global %out bytes 8 : f32, f32
    %0 = arith.mulf %x#0, %x#1 : f32
    %1 = arith.addf %0, %x#1 : f32
    %2 = arith.divf %1, %x#0 : f32
    %3 = math.sqrt %2 : f32
    %4 = math.fma %3, %x#0, %x#1 : f32
    %5 = arith.maxnumf %4, %x#0 : f32
    %6 = thread.approximate exp2 %5 flush
    %7 = thread.approximate exp2 %6
    %8 = thread.approximate log2 %7
    %9 = thread.approximate rsqrt %8 flush
    %10 = thread.approximate reciprocal %9
    %11 = thread.approximate reciprocal %10 flush
    %c128 = arith.constant 128 : i32
    %thread = thread.special thread
    %block = arith.floordivsi %n, %c128 : i32
    %down = arith.floordivsi %block, %n : i32
    %up = arith.ceildivsi %thread, %n : i32
    %lane = arith.minsi %down, %up : i32
    %12 = thread.shuffle butterfly %11, %lane : f32
    thread.store_global %out bytes 4, %12 : f32
  }

  // A variable becomes a register, and a loop stays a loop however short it is.
  // CHECK-LABEL: llvm.func @loops(
  // CHECK:       llvm.alloca {{.*}} x i32
  // CHECK:       llvm.br {{.*}} {loop_annotation =
  // PTX-LABEL:   .entry loops(
  // PTX-NOT:     .local
  // PTX:         .pragma "nounroll";
  // PTX:         vote.sync.all.pred
  // PTX-NOT:     vote
  // PTX:         ret;
  thread.launch "loops" work %M (%d_address : i64)
      attributes {threads = 32, cluster = 1, sharedBytes = 0, occupancy = 1, waves = 1} {
  ^bb0(%out: i64):
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c4 = arith.constant 4 : i32
    %cta = thread.special cta
    %count = thread.variable %cta
    scf.for %i = %c0 to %c4 step %c1 : i32 {
      %old = thread.get %count
      %early = arith.cmpi slt, %old, %c4 : i32
      %all = thread.vote_all %early
      scf.if %all {
        %new = arith.addi %old, %i : i32
        thread.set %count, %new
      }
    }
    %total = thread.get %count
    thread.store_global %out bytes 4, %total : i32
  }

  // Only a loop round a ring has its invariants hoisted.
  // PTX-LABEL:   .entry hoisting(
  // PTX:         .pragma "nounroll";
  // PTX-DAG:     mul.lo.s32 {{.*}}, 1001;
  // PTX-DAG:     mul.lo.s32 {{.*}}, 1003;
  // PTX:         .pragma "nounroll";
  // PTX-NOT:     mul.lo
  // PTX:         mbarrier.try_wait
  thread.launch "hoisting" work %M (%M : i32)
      attributes {threads = 32, cluster = 1, sharedBytes = 8, occupancy = 1, waves = 1} {
  ^bb0(%n: i32):
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c4 = arith.constant 4 : i32
    %c1001 = arith.constant 1001 : i32
    %c1003 = arith.constant 1003 : i32
    scf.for %tile = %c0 to %c4 step %c1 : i32 {
      %outer = arith.muli %n, %c1001 : i32
      thread.barrier_arrive %outer
      scf.for %step = %c0 to %c4 step %c1 : i32 {
        %inner = arith.muli %n, %c1003 : i32
        thread.barrier_wait %inner parity %step
      }
    }
  }

  // Two pairs of FP8 are joined by a move, which ptxas merges into the conversions.
  // PTX-LABEL:   .entry joined(
  // PTX:         mov.b32 %r{{[0-9]+}}, {%rs{{[0-9]+}}, %rs{{[0-9]+}}};
  thread.launch "joined" work %M (%d_address : i64)
      attributes {threads = 32, cluster = 1, sharedBytes = 0, occupancy = 1, waves = 1} {
  ^bb0(%out: i64):
    %c16 = arith.constant 16 : i32
    %x:4 = thread.load_global %out bytes 16 : f32, f32, f32, f32
    %low = thread.pack e4m3 %x#0, %x#1
    %high = thread.pack e4m3 %x#2, %x#3
    %shifted = arith.shli %high, %c16 : i32
    %word = arith.ori %low, %shifted : i32
    thread.store_global %out bytes 8, %word, %word : i32, i32
  }

  // A slot is cleared for each tile. After that, each product overwrites what was last read back.
  // CHECK-LABEL: llvm.func @slots(
  // CHECK:       %[[SLOT:.*]] = llvm.alloca {{.*}} x !llvm.struct<(f32, f32, f32, f32)>
  // CHECK:       llvm.cond_br
  // CHECK:       %[[ZEROS:.*]] = llvm.inline_asm has_side_effects {{.*}}"", "=f,=f,=f,=f,0,1,2,3"
  // CHECK-NEXT:  llvm.store %[[ZEROS]], %[[SLOT]]
  // CHECK:       llvm.cond_br
  // CHECK:       nvvm.wgmma.fence.aligned
  // CHECK:       %[[OLD:.*]] = llvm.load %[[SLOT]]
  // CHECK:       %[[FIRST:.*]] = nvvm.wgmma.mma_async {{.*}}, %[[OLD]], <m = 64, n = 8, k = 32>, D[<f32>, <zero>], A[<e4m3>{{.*}}B[<e5m2>
  // CHECK:       nvvm.wgmma.mma_async {{.*}}, %[[FIRST]], <m = 64, n = 8, k = 32>, D[<f32>, <one>]
  // CHECK:       nvvm.wgmma.commit.group.sync.aligned
  // CHECK:       nvvm.wgmma.wait.group.sync.aligned 0
  // CHECK:       %[[READ:.*]] = llvm.inline_asm has_side_effects
  // CHECK-NEXT:  llvm.store %[[READ]], %[[SLOT]]
  // PTX-LABEL:   .entry slots(
  // PTX-NOT:     .local
  // PTX-COUNT-2: wgmma.mma_async.sync.aligned.m64n8k32.f32.e4m3.e5m2
  thread.launch "slots" work %M (%d_address, %M : i64, i32)
      attributes {threads = 128, cluster = 1, sharedBytes = 9216, occupancy = 1, waves = 1} {
  ^bb0(%out: i64, %n: i32):
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %zero = arith.constant 0.0 : f32
    scf.for %tile = %c0 to %n step %c1 : i32 {
      %total = scf.for %k = %c0 to %n step %c1 iter_args(%sum = %zero) -> f32 : i32 {
        sm90.wgmma_fence
        %p = sm90.wgmma e4m3 %k, e5m2 %tile layout 0x40000040 slot 0 : <8>
        %q = sm90.wgmma e4m3 %tile, e5m2 %k layout 0x40000040 into %p : <8>
        sm90.wgmma_commit
        sm90.wgmma_wait 0
        %r:4 = sm90.wgmma_read %q : <8> -> f32, f32, f32, f32
        %promoted = math.fma %r#0, %r#3, %sum : f32
        %pinned = thread.pin %promoted : f32
        scf.yield %pinned : f32
      }
      thread.store_global %out bytes 4, %total : f32
    }
  }

  // Seeded registers are pinned ahead of the fence.
  // CHECK-LABEL: llvm.func @seeded(
  // CHECK-NOT:   llvm.alloca
  // CHECK:       %[[SEED:.*]] = llvm.inline_asm has_side_effects
  // CHECK-NEXT:  nvvm.wgmma.fence.aligned
  // CHECK:       nvvm.wgmma.mma_async {{.*}}, %[[SEED]], {{.*}} D[<f32>, <one>]
  thread.launch "seeded" work %M (%d_address, %M : i64, i32)
      attributes {threads = 128, cluster = 1, sharedBytes = 9216, occupancy = 1, waves = 1} {
  ^bb0(%out: i64, %n: i32):
    %x:4 = thread.load_global %out bytes 16 : f32, f32, f32, f32
    %p = sm90.wgmma_seed %x#0, %x#1, %x#2, %x#3 : <8>
    sm90.wgmma_fence
    %q = sm90.wgmma e4m3 %n, e4m3 %n layout 0x40000040 into %p : <8>
    sm90.wgmma_commit
    sm90.wgmma_wait 0
    %r:4 = sm90.wgmma_read %q : <8> -> f32, f32, f32, f32
    thread.store_global %out bytes 16, %r#0, %r#1, %r#2, %r#3 : f32, f32, f32, f32
  }
}
