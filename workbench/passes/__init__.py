"""The rewrites. A new pass is one file, and one line in `PASSES`."""

from workbench.passes.base import Pass
from workbench.passes.cleanup import Cleanup
from workbench.passes.fix_dims import FixDims
from workbench.passes.flash_decoding import FlashDecoding
from workbench.passes.fp16 import Float16
from workbench.passes.fuse import Fuse
from workbench.passes.gather_rewrite import GatherRewrite
from workbench.passes.quantize import Quantize
from workbench.passes.static_cache import StaticCache
from workbench.passes.zero_point import ZeroPoint

# The order is the widget's, and the one in which the passes are best applied within their group.
PASSES: list[type[Pass]] = [
    FlashDecoding,
    GatherRewrite,
    ZeroPoint,
    StaticCache,
    Cleanup,
    FixDims,
    Fuse,
    Float16,
    Quantize,
]
BUILT_IN = tuple(PASSES)  # `register` adds a user's own passes to the list
