#pragma once

// Marks a function of plain loops that the compiler should also vectorise for AVX2 and AVX-512; the
// loader picks one version. Nothing is fused or reordered, so all give the same bits. It must not
// throw.
#if defined(__x86_64__) && defined(__gnu_linux__) && !defined(__clang__) && \
    !defined(__SANITIZE_THREAD__)
#define LASTBIT_VECTORISED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define LASTBIT_VECTORISED
#endif
