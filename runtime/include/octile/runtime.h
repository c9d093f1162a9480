/* The runtime's C API: loads a compiled kernel, checks its arguments and launches it.
 *
 * Every function may be called from any thread. Only octile_device_query, octile_kernel_prepare
 * and octile_kernel_launch open the CUDA driver. docs/runtime.md is the manual. */

#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define OCTILE_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* Later releases may add to any enumeration in this file. Treat an unknown status as a failure. */
typedef enum octile_status {
  OCTILE_OK = 0,
  OCTILE_INVALID_ARGUMENT = 1, /* A wrong shape, stride, address, device or option. */
  OCTILE_WRONG_FORMAT = 2,     /* A tensor of another number format than the spec's. */
  OCTILE_BAD_FILE = 3,         /* A file that is missing, damaged, too new or not writable. */
  OCTILE_NO_DEVICE = 4,        /* No driver, no GPU, or a GPU that cannot run the kernel. */
  OCTILE_DRIVER_ERROR = 5,     /* The driver refused a call. */
  OCTILE_BAD_SPEC = 6,         /* The compiler refused a spec or a schedule. */
  OCTILE_CHECK_FAILED = 7,     /* The simulator found a fault, or a result is wrong. */
  OCTILE_INTERNAL_ERROR = 8
} octile_status;

/* The message of this thread's latest failed call into the runtime, valid until its next one. */
OCTILE_API const char *octile_last_error(void);

typedef enum octile_format {
  OCTILE_E4M3 = 0,
  OCTILE_E5M2 = 1,
  OCTILE_BF16 = 2,
  OCTILE_F16 = 3,
  OCTILE_F32 = 4,
  OCTILE_I32 = 5,
  OCTILE_E8M0 = 6,
  OCTILE_E5M6 = 7,
  OCTILE_I64 = 8
} octile_format;

#define OCTILE_MAX_RANK 8

/* A view of the caller's memory. Axes are in the spec's order, whichever of them is contiguous.
 * The stride of an axis of extent 1 is ignored, and so is that of e5m6's packed axis.
 * A scalar that the spec takes by value has rank 0 and lies in host memory. A launch copies it. */
typedef struct octile_tensor {
  void *data;
  int32_t format; /* An octile_format. */
  int32_t rank;
  int64_t shape[OCTILE_MAX_RANK];   /* In elements. */
  int64_t strides[OCTILE_MAX_RANK]; /* In bytes. */
} octile_tensor;

typedef enum octile_launch_flag {
  /* Starts each launch only once the stream's previous kernel has ended. */
  OCTILE_NO_DEPENDENT_LAUNCH = 1
} octile_launch_flag;

/* Start from OCTILE_LAUNCH_OPTIONS_INIT: later releases add fields at the end. Wherever a function
 * takes these options, NULL means the defaults. */
typedef struct octile_launch_options {
  uint32_t struct_size;
  uint32_t flags;  /* A union of octile_launch_flag. */
  int32_t device;  /* The GPU that holds the tensors, or -1 to ask the driver about each one. */
  int32_t max_sms; /* Occupies at most this many SMs; 0 for all of them. */
  void *stream;    /* A CUstream or cudaStream_t of that GPU. */
  void *workspace; /* Device memory, aligned to 16 bytes. It need not be cleared. */
  size_t workspace_bytes;
  /* NULL, or a value for each of the manifest's sizes, with -1 for those that the shapes tell. */
  const int64_t *sizes;
} octile_launch_options;

#define OCTILE_LAUNCH_OPTIONS_INIT {sizeof(octile_launch_options), 0, -1, 0, NULL, NULL, 0, NULL}

typedef struct octile_kernel octile_kernel;

/* Makes a kernel from what the compiler gives, and copies all of it. The driver assembles the PTX
 * if `cubin` is NULL or it cannot load that. With neither, the kernel can check a call but not run.
 */
OCTILE_API octile_status octile_kernel_create(const char *manifest, const char *ptx,
                                              const void *cubin, size_t cubin_bytes,
                                              octile_kernel **kernel);

/* Where a lazy kernel gets its variants. */
typedef struct octile_variant_source {
  void *context;
  /* Gives one variant as a kernel of its own, which the lazy kernel then owns. Or gives NULL, and
   * sets `*reason` to text that lasts until this thread calls it again. Threads may call it at
   * once, for different variants. */
  octile_kernel *(*make)(void *context, size_t variant, const char **reason);
  /* Called when the lazy kernel is destroyed, or could not be made. */
  void (*release)(void *context);
} octile_variant_source;

/* Makes a kernel whose variants are made when a call first needs them. `outline` is a manifest that
 * has their conditions. octile_compilation_lazy_kernel is built on this. */
OCTILE_API octile_status octile_kernel_create_lazy(const char *outline,
                                                   const octile_variant_source *source,
                                                   octile_kernel **kernel);

/* Loads a stored kernel, given the path of its JSON manifest. */
OCTILE_API octile_status octile_kernel_load(const char *path, octile_kernel **kernel);

/* Stores the manifest at `path`, and the code beside it with the extensions .ptx and .cubin. Each
 * file appears whole, the manifest last. Loading refuses code that is not the manifest's own. */
OCTILE_API octile_status octile_kernel_save(const octile_kernel *kernel, const char *path);

/* Call this only when no launch of the kernel is pending, and no CUDA graph holds one. */
OCTILE_API void octile_kernel_destroy(octile_kernel *kernel);

/* The manifest's JSON, which lives as long as the kernel. */
OCTILE_API const char *octile_kernel_manifest(const octile_kernel *kernel);

OCTILE_API size_t octile_kernel_variant_count(const octile_kernel *kernel);

/* In the next functions, `tensors` holds the spec's inputs and then its outputs. */

/* Checks the shapes. Gives the variant that a launch would run, and the value of each of the
 * manifest's sizes. Either result may be NULL. A tensor whose rank is -1 is passed over. */
OCTILE_API octile_status octile_kernel_choose(const octile_kernel *kernel,
                                              const octile_tensor *tensors, size_t count,
                                              const octile_launch_options *options, size_t *variant,
                                              int64_t *sizes);

/* Sets `accepted[i]` to whether a launch can use the address and the strides of `tensors[i]`. A
 * caller that copies the others into fresh memory, aligned to 16 bytes, can run on any layout. */
OCTILE_API octile_status octile_kernel_accepts(const octile_kernel *kernel,
                                               const octile_tensor *tensors, size_t count,
                                               const octile_launch_options *options,
                                               bool *accepted);

/* Fills in the format, rank, shape and strides of each tensor whose rank is -1, from the sizes
 * that the others and the options give. Such a tensor needs octile_tensor_bytes of memory. */
OCTILE_API octile_status octile_kernel_describe(const octile_kernel *kernel, octile_tensor *tensors,
                                                size_t count, const octile_launch_options *options);

/* Checks the arguments, and gives the size of the workspace that a launch on them needs. */
OCTILE_API octile_status octile_kernel_workspace(const octile_kernel *kernel,
                                                 const octile_tensor *tensors, size_t count,
                                                 const octile_launch_options *options,
                                                 size_t *bytes);

/* Checks the arguments and queues the kernel on the stream, which may be capturing a graph. The
 * thread's current context is used if it is on the tensors' GPU, and that GPU's primary context
 * otherwise; either way it is left as it was. */
OCTILE_API octile_status octile_kernel_launch(const octile_kernel *kernel,
                                              const octile_tensor *tensors, size_t count,
                                              const octile_launch_options *options);

/* Loads every variant on a GPU now, which the first launch there would otherwise do. Here and
 * below, device -1 is the thread's current GPU, or the first one if it has none. */
OCTILE_API octile_status octile_kernel_prepare(const octile_kernel *kernel, int32_t device);

/* The bytes from a tensor's first element to the end of its last row, that row's padding included.
 */
OCTILE_API size_t octile_tensor_bytes(const octile_tensor *tensor);

/* Set struct_size before the call: later releases add fields at the end. */
typedef struct octile_device_info {
  uint32_t struct_size;
  int32_t ordinal;
  int32_t sm_count;
  int32_t bandwidth; /* The peak of global memory, in gigabytes a second. */
  char name[128];
  char target[16]; /* The target that suits it best: "sm_90a" or "sm_89". */
} octile_device_info;

/* Describes a GPU, or returns OCTILE_NO_DEVICE if Octile cannot run on it. Creates no context. */
OCTILE_API octile_status octile_device_query(int32_t device, octile_device_info *info);

#ifdef __cplusplus
}
#endif
