"""The rewrites. A new pass is one file, and one line in `PASSES`."""

from workbench.passes.base import Pass

# The order is the widget's, and the one in which the passes are best applied within their group.
PASSES: list[type[Pass]] = [
    # flash-decoding
    # gather-rewrite
    # zero-point
    # cleanup
    # fix-dims
    # fuse
    # fp16
    # quantize
]
