"""Running compiled models with their generated kernels, on the emulated card or on a real one."""

import numpy as np
import onnxruntime

from tests.kernels.calls import Backend
from tests.kernels.emulated import Emulated
from workbench import kernels
from workbench.kernels.images import kernel_variants


def variants_of(models):
    return {variant for model in models for variant in kernel_variants(model.ir)}


def emulated(folder, models, flags=()):
    return Emulated(folder, variants_of(models), flags)


def real(models):
    onnxruntime.preload_dlls()
    return Backend(str(kernels.library(variants=variants_of(models))), "CUDAExecutionProvider")


def relative_error(given, wanted):
    given, wanted = np.asarray(given, np.float64), np.asarray(wanted, np.float64)
    assert given.shape == wanted.shape
    finite = np.isfinite(wanted)
    np.testing.assert_array_equal(given[~finite], wanted[~finite])
    return np.linalg.norm(given[finite] - wanted[finite]) / max(np.linalg.norm(wanted[finite]), 1e-30)
