// Stands in for CUDA's header of this name.
#pragma once
#define __CUDA_BF16_H__
#define __CUDA_BF16_TYPES_EXIST__

#include <cuda_fp16.h>

using __nv_bfloat16 = __vkcuda::Narrow<7>;
using __nv_bfloat162 = __vkcuda::Pair<7>;
using __nv_bfloat16_raw = __vkcuda::Raw<7>;
using __nv_bfloat162_raw = __vkcuda::RawPair<7>;
using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;

VKCUDA_NARROW_NAMES(bfloat16, __nv_bfloat16, __nv_bfloat162)

#define CUDART_ZERO_BF16 __ushort_as_bfloat16(0x0000)
#define CUDART_NEG_ZERO_BF16 __ushort_as_bfloat16(0x8000)
#define CUDART_MIN_DENORM_BF16 __ushort_as_bfloat16(0x0001)
#define CUDART_ONE_BF16 __ushort_as_bfloat16(0x3f80)
#define CUDART_MAX_NORMAL_BF16 __ushort_as_bfloat16(0x7f7f)
#define CUDART_INF_BF16 __ushort_as_bfloat16(0x7f80)
#define CUDART_NAN_BF16 __ushort_as_bfloat16(0x7fff)
