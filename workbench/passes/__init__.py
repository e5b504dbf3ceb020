"""The rewrites. A new pass is one file, and one line in `PASSES`."""

from workbench.passes.base import Pass
from workbench.passes.gather_rewrite import GatherRewrite
from workbench.passes.quantize import Quantize
from workbench.passes.zero_point import ZeroPoint

# The order is the widget's, and the one in which the passes are best applied within their group.
PASSES: list[type[Pass]] = [
    # flash-decoding
    GatherRewrite,
    ZeroPoint,
    # cleanup
    # fix-dims
    # fuse
    # fp16
    Quantize,
]
