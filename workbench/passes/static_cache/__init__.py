"""A KV cache of fixed length, written in place."""

from workbench.passes.static_cache.add_mask import AddMask
from workbench.passes.static_cache.static_cache import StaticCache

__all__ = ["AddMask", "StaticCache"]
