"""Flash decoding: each attention becomes one call that splits its keys into parts."""

from workbench.passes.flash_decoding.flash_decoding import FlashDecoding

__all__ = ["FlashDecoding"]
