/* The runtime's C API for a call that is repeated on other memory, as a model's calls are. Its
 * shapes are checked and its launches are worked out only once. docs/runtime.md is the manual. */

#pragma once

#include "octile/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct octile_call octile_call;

/* Checks the arguments and loads the kernel as octile_kernel_launch would, but launches nothing.
 * The options' stream and workspace are ignored. The kernel must outlive the call. */
OCTILE_API octile_status octile_call_create(const octile_kernel *kernel,
                                            const octile_tensor *tensors, size_t count,
                                            const octile_launch_options *options,
                                            octile_call **call);

/* Does what octile_kernel_launch would for the call's tensors at these addresses, one for each.
 * They and the workspace must be on the GPU that the call was made for. Threads may share a call.
 */
OCTILE_API octile_status octile_call_launch(const octile_call *call, void *const *addresses,
                                            void *workspace, size_t workspace_bytes, void *stream);

/* Launches that are pending, or that a CUDA graph holds, do not need the call. */
OCTILE_API void octile_call_destroy(octile_call *call);

#ifdef __cplusplus
}
#endif
