#pragma once

/// Marks a function that CUDA kernels call too, so that both back ends share one definition.
#ifdef __CUDACC__
#define RUMOR_PORTABLE __host__ __device__
#else
#define RUMOR_PORTABLE
#endif
