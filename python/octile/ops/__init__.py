"""The operations: the library's kernels as functions of tensors, which `octile` exports."""
