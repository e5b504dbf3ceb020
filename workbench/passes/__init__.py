"""The rewrites. With a pass listed here, `workbench`, the command line, the widget and `tune` have it."""

from workbench.passes.base import Pass
from workbench.passes.cleanup import Cleanup as Cleanup
from workbench.passes.compile import Compile as Compile
from workbench.passes.fix_dims import FixDims as FixDims
from workbench.passes.flash_decoding import FlashDecoding as FlashDecoding
from workbench.passes.fp16 import Float16 as Float16
from workbench.passes.fuse import Fuse as Fuse
from workbench.passes.gather_rewrite import GatherRewrite as GatherRewrite
from workbench.passes.int8 import Int8 as Int8
from workbench.passes.lower import Lower as Lower
from workbench.passes.provider_options import ProviderOptions as ProviderOptions
from workbench.passes.quantize import Quantize as Quantize
from workbench.passes.static_cache import AddMask as AddMask
from workbench.passes.static_cache import StaticCache as StaticCache
from workbench.passes.zero_point import ZeroPoint as ZeroPoint

# In the widget's order.
PASSES: list[type[Pass]] = [
    FlashDecoding,
    GatherRewrite,
    ZeroPoint,
    AddMask,
    StaticCache,
    Cleanup,
    FixDims,
    Fuse,
    ProviderOptions,
    Float16,
    Quantize,
    Int8,
    Lower,
    Compile,
]
BUILT_IN = tuple(PASSES)  # `register` adds a user's own passes to the list
