"""The fused attention kernel, as a custom-operator library for ONNX Runtime's CUDA provider.

`device/` holds it and two small kernels, which NVRTC compiles, and `launcher/` the C that runs them.
"""

from workbench.kernels.build import ARCHITECTURES, library
from workbench.kernels.toolchain import KernelUnavailable

__all__ = ["ARCHITECTURES", "KernelUnavailable", "library"]
