"""A model's interface: what its inputs and outputs are for, what their axes stand for, and its cache."""

from workbench.interface.axes import Kind
from workbench.interface.cache import LENGTH_AXIS, Cache
from workbench.interface.model_interface import ModelInterface, RoleEntry
from workbench.interface.roles import Input, Role

__all__ = ["LENGTH_AXIS", "Cache", "Input", "Kind", "ModelInterface", "Role", "RoleEntry"]
