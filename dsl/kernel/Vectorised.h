// Hot loops run several times as fast with AVX2 and FMA, which the baseline of x86-64 lacks.

#pragma once

/// Compiles a function, and what it inlines, a second time for processors that have them.
#if defined(__x86_64__)
#define OCTILE_VECTORISED __attribute__((target_clones("arch=x86-64-v3", "default")))
#else
#define OCTILE_VECTORISED
#endif
