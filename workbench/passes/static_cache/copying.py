"""The static contract around an unchanged decoder: right for any, but no faster."""

from workbench.graph.builder import END
from workbench.interface import LENGTH_AXIS, Cache
from workbench.passes.edit import Edit
from workbench.passes.static_cache.lengths import Lengths


def rewrite(edit: Edit, cache: Cache, lengths: Lengths) -> None:
    b, graph = lengths.build, edit.model.graph
    past_length = b.op("Sub", lengths.valid, lengths.on_host([lengths.new]))
    lengths.old_mask.replace_all_uses_with(b.slice(lengths.mask, [0], lengths.valid, [1]))
    for past, present in cache.presents.items():
        readers = list(past.uses())
        used = b.slice(past, [0], past_length, [LENGTH_AXIS])
        for node, index in readers:
            node.replace_input_with(index, used)
        whole = b.concat([present, b.slice(past, lengths.valid, [END], [LENGTH_AXIS])], LENGTH_AXIS)
        name, present.name = present.name, edit.names.fresh(f"{present.name}/used")
        whole.name, whole.type = name, present.type
        graph.outputs[graph.outputs.index(present)] = whole
