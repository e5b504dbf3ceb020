"""The type of a tensor's contents."""

from typing import Any

import numpy.typing as npt

Array = npt.NDArray[Any]
