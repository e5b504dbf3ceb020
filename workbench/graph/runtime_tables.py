"""ONNX Runtime's own operators and kernels. Only its private module lists them, and only this imports it."""

import functools
from typing import Any


@functools.cache
def all_schemas() -> list[Any]:
    """Every version of every operator, the newest first."""
    return sorted(_private().get_all_operator_schema(), key=lambda schema: -schema.since_version)


def newest_schema(domain: str, op_type: str) -> Any:
    return next((one for one in all_schemas() if (one.domain, one.name) == (domain, op_type)), None)


def all_kernels() -> list[Any]:
    return list(_private().get_all_opkernel_def())


def _private() -> Any:
    from onnxruntime.capi import _pybind_state

    return _pybind_state
