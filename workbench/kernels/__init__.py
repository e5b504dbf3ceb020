"""The kernels of the fused operators, as a custom-operator library for ONNX Runtime's CUDA provider.

`device/` holds the CUDA C++ that they share, and `launcher/` the C that runs them. Each operator has a folder
of its own in `workbench/ops`.
"""

from workbench.kernels.build import ARCHITECTURES, library
from workbench.kernels.toolchain import KernelUnavailable

__all__ = ["ARCHITECTURES", "KernelUnavailable", "library"]
