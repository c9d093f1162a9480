"""DeepGEMM's layout and cast helpers."""

from octile.deep_gemm.utils.layout import *  # noqa: F403
from octile.deep_gemm.utils.math import *  # noqa: F403
