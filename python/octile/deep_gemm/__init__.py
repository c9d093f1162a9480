"""DeepGEMM's Hopper FP8 matmul interface on Octile's kernels.

Code that calls only those matmuls can `import octile.deep_gemm as deep_gemm`. There are no
attention, BF16 or FP4 kernels, which vLLM, SGLang and transformers also take from DeepGEMM.
"""

from octile.deep_gemm import utils
from octile.deep_gemm._config import (
    get_num_sms,
    get_pdl,
    get_tc_util,
    set_num_sms,
    set_pdl,
    set_tc_util,
)
from octile.deep_gemm._dense import fp8_gemm_nn, fp8_gemm_nt, fp8_gemm_tn, fp8_gemm_tt
from octile.deep_gemm._einsum import fp8_einsum
from octile.deep_gemm._grouped import (
    k_grouped_fp8_gemm_nt_contiguous,
    m_grouped_fp8_gemm_nn_contiguous,
    m_grouped_fp8_gemm_nt_contiguous,
    m_grouped_fp8_gemm_nt_masked,
)
from octile.deep_gemm.utils import *  # noqa: F403

# Callers choose their arguments by this, so it is the release whose interface this module has.
__version__ = "2.6.1"

fp8_m_grouped_gemm_nt_masked = m_grouped_fp8_gemm_nt_masked

# DeepGEMM's newer names. On Hopper they take FP8 alone, there as here.
fp8_fp4_gemm_nt = fp8_gemm_nt
fp8_fp4_gemm_nn = fp8_gemm_nn
fp8_fp4_gemm_tn = fp8_gemm_tn
fp8_fp4_gemm_tt = fp8_gemm_tt
m_grouped_fp8_fp4_gemm_nt_contiguous = m_grouped_fp8_gemm_nt_contiguous
m_grouped_fp8_fp4_gemm_nn_contiguous = m_grouped_fp8_gemm_nn_contiguous
m_grouped_fp8_fp4_gemm_nt_masked = m_grouped_fp8_gemm_nt_masked
