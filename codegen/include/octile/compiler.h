// The C API of Octile's compiler (liboctile.so). docs/compiler-api.md is its manual.
//
// Different compilations may be used on different threads at once; one compilation, on one thread
// at a time. No function prints, exits or aborts: a failure gives false or NULL, and
// octile_compilation_diagnostics() says why. Text is UTF-8. Strings that are passed in are copied,
// and strings that come back end in a zero byte and belong to their compilation.

#pragma once

#include "octile/runtime.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/// The release and a digest of the compiler's sources, such as "0.1.0+3f9c2a71d04b8e65". It changes
/// whenever generated code can, so it belongs in a cache key.
const char *octile_compiler_version(void);

//===----------------------------------------------------------------------===//
// Options. A value out of range is reported by the compilation that is given it.
//===----------------------------------------------------------------------===//

typedef struct octile_options octile_options;

octile_options *octile_options_create(void);
void octile_options_destroy(octile_options *options);

/// The kernel to compile: a name, or a pipeline such as "dense<d = y> | quantize<x = y>". A file
/// with only one kernel needs none.
void octile_options_set_kernel(octile_options *options, const char *name);
/// Gives that kernel the setting `name = value`, such as "block" and "64", or "x" and "f16".
void octile_options_set_parameter(octile_options *options, const char *name, const char *value);
/// Makes imports see these `count` files in the place of the file system. The library stays.
void octile_options_set_files(octile_options *options, const char *const *paths,
                              const char *const *texts, size_t count);
/// Fixes a size at compile time.
void octile_options_set_size(octile_options *options, const char *name, int64_t value);
/// Gives the typical value of a run-time size, or the typical number of points that a `where`
/// leaves of an index. Hints steer the default schedule only.
void octile_options_set_hint(octile_options *options, const char *name, int64_t value);
/// Gives the kernel a ladder of up to 16 variants, among which each launch chooses by this run-time
/// size. An index, such as an expert's rows, becomes a last size that each launch must be given.
void octile_options_set_sweep(octile_options *options, const char *name);
/// "sm_90a" for Hopper, or "sm_89" for Ada and every later GPU. Unless set, or with NULL, it is the
/// device's target, or else "sm_90a".
void octile_options_set_target(octile_options *options, const char *name);
/// Plans for this GPU's SMs and bandwidth, unless they are 0, and takes only its tuning entries.
void octile_options_set_device(octile_options *options, const octile_device_info *device);
/// The SMs that the default schedule plans for: unless set, 132, or 142 for sm_89.
void octile_options_set_sm_count(octile_options *options, int64_t count);
/// The memory bandwidth that it plans for, in GB/s: unless set, 3100, or 800 for sm_89.
void octile_options_set_bandwidth(octile_options *options, int64_t gigabytes_per_second);
/// Gives a row of the output the same bits however many rows there are. Off unless set.
void octile_options_set_batch_invariant(octile_options *options, bool enable);
/// Lets a launch start while the stream's previous kernel still runs. On unless set.
void octile_options_set_dependent_launch(octile_options *options, bool enable);
/// Replaces the spec's schedules: with `schedule NAME { ... }` blocks, or with bare directives.
void octile_options_set_schedule(octile_options *options, const char *text);
/// The assembler to run, or "" for none. Unless set, it is $OCTILE_PTXAS, or else the first ptxas
/// in $PATH, $CUDA_HOME/bin and /usr/local/cuda/bin.
void octile_options_set_ptxas(octile_options *options, const char *path);
/// The folders of Python's packages, between colons. NVIDIA's wheels there are searched for ptxas
/// before those places, and Triton's after them.
void octile_options_set_python_path(octile_options *options, const char *folders);
/// Keeps results in the disk cache, and looks there first. Off unless set.
void octile_options_set_cache(octile_options *options, bool enable);

/// The entries of a tuning file. Any number of compilations may share them.
typedef struct octile_tuning octile_tuning;

/// Never returns NULL. A file that cannot be read has an error, and no entries.
octile_tuning *octile_tuning_load(const char *path);
void octile_tuning_destroy(octile_tuning *tuning);
const char *octile_tuning_error(const octile_tuning *tuning);
/// A line of warning for each entry that no compilation has matched so far. Valid until the next
/// call on `tuning`.
const char *octile_tuning_unmatched(octile_tuning *tuning);

/// Takes schedules from the entries for this kernel and GPU, unless a schedule is set. `tuning` may
/// be destroyed afterwards.
void octile_options_set_tuning(octile_options *options, const octile_tuning *tuning);

//===----------------------------------------------------------------------===//
// Compiling. Each step runs when its result is first asked for, and its result is kept.
//===----------------------------------------------------------------------===//

typedef struct octile_compilation octile_compilation;

/// Starts on `length` bytes of a spec. Diagnostics call it `file_name`, and its imports are looked
/// for beside that. `options` may be NULL, and may be destroyed afterwards. Never returns NULL: the
/// spec's faults show in the calls below.
octile_compilation *octile_compilation_create(const char *source, size_t length,
                                              const char *file_name, const octile_options *options);
void octile_compilation_destroy(octile_compilation *compilation);

/// Every error, warning and note so far, ready to print; empty if there is none. Valid until the
/// next call on the compilation.
const char *octile_compilation_diagnostics(const octile_compilation *compilation);

/// The names of the file's kernels, in order, ending in NULL. NULL if the file does not parse.
const char *const *octile_compilation_kernels(octile_compilation *compilation);

/// The paths of the files that the spec imports, directly or not, ending in NULL. They belong in a
/// cache key. The library's are left out, as the version covers them. NULL if the spec is refused.
const char *const *octile_compilation_imports(octile_compilation *compilation);

/// Checks every fn, kernel and schedule of the file, as far as that needs no sizes. If the options
/// name a kernel, it checks that one, with their sizes and settings.
bool octile_compilation_verify(octile_compilation *compilation);

typedef enum octile_stage {
  OCTILE_STAGE_ALG = 0,
  OCTILE_STAGE_TILE = 1,
  OCTILE_STAGE_PIPE = 2,
  OCTILE_STAGE_SM90 = 3,
  OCTILE_STAGE_LLVM = 4,
  OCTILE_STAGE_PTX = 5,
  /// The one stage that is not text, and the one that needs ptxas.
  OCTILE_STAGE_CUBIN = 6,
} octile_stage;

/// The kernel at one stage, or NULL. Stores its length in bytes unless `size` is NULL.
const char *octile_compilation_emit(octile_compilation *compilation, octile_stage stage,
                                    size_t *size);

/// The JSON manifest that the runtime loads beside the PTX or the cubin, or NULL.
const char *octile_compilation_manifest(octile_compilation *compilation);

/// The kernel with all its variants, ready to launch or to save, or NULL. The caller destroys it.
/// A matmul that spills registers gets the next best schedule, so its manifest can differ from the
/// one above.
octile_kernel *octile_compilation_kernel(octile_compilation *compilation);

typedef void (*octile_warn)(void *context, const char *warnings);

/// The same, but each variant is compiled when a call first needs it, on that call's thread. Its
/// warnings then go to `warn`, unless that is NULL. The kernel may outlive the compilation.
octile_kernel *octile_compilation_lazy_kernel(octile_compilation *compilation, octile_warn warn,
                                              void *context);

/// A manifest whose variants have their conditions and no launches, or NULL. It lowers nothing.
const char *octile_compilation_outline(octile_compilation *compilation);

/// A new compilation of just one of the outline's variants, or NULL. The caller destroys it.
octile_compilation *octile_compilation_variant(octile_compilation *compilation, size_t index);

/// A manifest with the kernel's sizes and tensors but no variants, or NULL. It needs no schedule,
/// so it is quick; its alignments are all 1.
const char *octile_compilation_signature(octile_compilation *compilation);

/// The complete schedule in source syntax, with its costs as comments, or NULL.
const char *octile_compilation_explain(octile_compilation *compilation);

/// What each launch computes and costs at the typical sizes, as JSON, or NULL.
const char *octile_compilation_plan(octile_compilation *compilation);

/// At most `limit` schedules that are worth timing, the likeliest first, ending in NULL; or NULL.
/// Each suits octile_options_set_schedule().
const char *const *octile_compilation_candidates(octile_compilation *compilation, size_t limit);

/// Whether `path` is a tuning file that can be added to, or could be made.
bool octile_compilation_can_save_tuning(octile_compilation *compilation, const char *path);

/// Adds an entry to a tuning file, for this kernel on the options' device, in place of any for the
/// same case. `sizes` has the value that each of the signature's sizes was timed at.
bool octile_compilation_save_tuning(octile_compilation *compilation, const char *path,
                                    const int64_t *sizes, const char *schedule,
                                    double microseconds);

/// The path of the ptxas that would make the cubin, or NULL if there is none. The driver can
/// assemble the PTX instead.
const char *octile_compilation_ptxas(octile_compilation *compilation);

typedef enum octile_statistic {
  /// The most registers that a thread of any function starts with.
  OCTILE_STATISTIC_REGISTERS = 0,
  /// The bytes of spill stores, over all functions.
  OCTILE_STATISTIC_SPILL_BYTES = 1,
  /// The number of C75xx notes, by which ptxas says that it serialised WGMMAs or the like.
  OCTILE_STATISTIC_PERFORMANCE_NOTES = 2,
} octile_statistic;

/// A figure from ptxas's report, or -1 if no cubin can be made. Spills and notes are also warnings.
int64_t octile_compilation_statistic(octile_compilation *compilation, octile_statistic statistic);

//===----------------------------------------------------------------------===//
// Running on the CPU. `tensors` are in host memory, in the order of the manifest.
//===----------------------------------------------------------------------===//

/// Told the share of the work that is done, from 0 to 1. Returning false abandons the work.
typedef bool (*octile_progress)(void *context, double done);

/// Sets what later simulations report their progress to. NULL turns it off.
void octile_compilation_set_progress(octile_compilation *compilation, octile_progress progress,
                                     void *context);

/// Gives later calls below the values of the manifest's first `count` sizes, with -1 for those that
/// the shapes tell. A size that occurs only as K/128 or T * J needs one, as it does in a launch.
void octile_compilation_set_sizes(octile_compilation *compilation, const int64_t *sizes,
                                  size_t count);

/// Fills the inputs, and outputs that are added into, with seeded random data that suits the
/// kernel.
bool octile_compilation_fill(octile_compilation *compilation, const octile_tensor *tensors,
                             size_t count, uint64_t seed);

/// Whether the simulator takes tensors of these shapes and strides. It reads no element, so a size
/// past its limits can be refused before any data is made.
bool octile_compilation_can_simulate(octile_compilation *compilation, const octile_tensor *tensors,
                                     size_t count);

/// Runs the lowered kernel in the simulator. `seed` picks the interleaving of its warps, and
/// `sm_count` is the size of the simulated device, or 0 for that of the options. Races, deadlocks
/// and stray accesses are errors.
bool octile_compilation_simulate(octile_compilation *compilation, const octile_tensor *tensors,
                                 size_t count, uint64_t seed, int64_t sm_count);

/// Compares the outputs in `after` with the FP64 reference, element by element. `before` holds the
/// same tensors as they were ahead of the run. Returns a line on the error of each output, or NULL
/// if an element is further off than the kernel's arithmetic allows.
const char *octile_compilation_check(octile_compilation *compilation, const octile_tensor *before,
                                     const octile_tensor *after, size_t count);

/// The same, for a result of the simulator. It adds in FP32 where the tensor cores keep about 14
/// bits, so this bound is much tighter.
const char *octile_compilation_check_simulated(octile_compilation *compilation,
                                               const octile_tensor *before,
                                               const octile_tensor *after, size_t count);

#ifdef __cplusplus
}
#endif
