"""The C that tells `node.c` about one region: its tensors, and the shapes and blocks for given inputs."""

from collections.abc import Iterable

from workbench.graph.facts import Dim
from workbench.ops.region.expressions import Element
from workbench.ops.region.program import Program
from workbench.ops.region.schedule import BLOCK_THREADS, Part, needed_by
from workbench.ops.region.signature import bound_by


def host_source(name: str, program: Program) -> str:
    low, product, whole = program.low, program.product, program.low.product

    def text(size: Dim) -> str:
        return low.text(size, {})

    def blocks(parts: Iterable[Part]) -> str:
        return " + ".join(f"blocks_for({text(p.rows)}, {BLOCK_THREADS // p.threads})" for p in parts) or "0"

    axes = {size: (slot, axis) for slot, x in enumerate(program.inputs) for axis, size in enumerate(x.shape)}
    lines, read = [], set()
    for size, (slot, axis) in axes.items():
        if (found := bound_by(size)) and found[0] not in read:
            read.add(found[0])
            lines.append(f"{low.spell(low.named[found[0]], {})} = in[{slot}].sizes[{axis}] / {found[1]};")
    shapes = [x.stored_shape for x in program.outputs]
    parts = [*program.before, *(product.after if product else ())]
    sizes: list[Element] = [
        *axes,
        *low.zeros,
        *low.counts,
        *(s for shape in shapes for s in shape),
        *(p.rows for p in parts),
    ]
    lines += [f"const Index {e.name} = {low.spell(e, {})};" for e in needed_by(low, sizes)]
    for slot, x in enumerate(program.inputs):
        lines += [
            f"if (in[{slot}].sizes[{axis}] != {text(size)}) return false;"
            for axis, size in enumerate(x.shape)
        ]
    lines += [f"if ({text(zero)}) return false;" for zero in low.zeros]
    for index, shape in enumerate(shapes):
        lines += [f"plan->shapes[{index}][{axis}] = {text(size)};" for axis, size in enumerate(shape)]
    lines += [f"plan->is_large |= {text(count)} > LARGEST_SMALL;" for count in low.counts if count != 1]
    lines.append(f"plan->blocks_before = {blocks(program.before)};")
    if product and whole:
        lines += [f"plan->blocks_after = {blocks(product.after)};", f"plan->rows = {text(whole.rows)};"]
        source, ones = whole.left.source.slot, whole.left.in_order_if_one
        if source is not None and ones and sum(len(part.stores) for part in program.before) == 1:
            is_in_order = " && ".join(sorted(f"{text(size)} == 1" for size in ones))
            left = f"plan->arguments.tensors[{product.left}]"
            lines.append(f"if ({is_in_order}) plan->blocks_before = 0, {left} = (char *)in[{source}].data;")

    outputs = []
    for x in program.outputs:
        known = [(-1, size) if isinstance(size, int) else axes.get(size, (-1, -1)) for size in x.stored_shape]
        target = x.write.target.slot if x.write else -1
        outputs.append(_braced([len(known), target, _braced(map(_braced, known or [(0, 0)]))]))
    ranks = _braced(len(x.shape) for x in program.inputs)
    fields = [f"{name}_plan", ranks, _braced(outputs), _braced(_described(program))]
    return "\n".join(
        [
            '#include "region.h"',
            f"static bool {name}_plan(const Tensor *in, RegionPlan *plan) {{",
            *(f"  {line.replace('a.sizes', 'plan->arguments.sizes')}" for line in lines),
            "  return true;",
            "}",
            f"static const Region {name}_data = {_braced(fields)};",
        ]
    )


def _described(program: Program) -> list[object]:
    """The fields of `RegionProduct`."""
    product, whole = program.product, program.low.product
    if not (product and whole):
        return [0]
    packed = whole.quantisation
    zero_points = packed and packed.zero_points
    layout = [packed.bits, packed.block_size] if packed else [16, whole.depth]
    constants = [x.source.slot if x else -1 for x in (whole.weights, packed and packed.scales, zero_points)]
    slots = [product.left, product.result, _braced(constants)]
    return [whole.columns, whole.depth, *layout, whole.zero_point_bytes, int(whole.left.dtype), *slots]


def _braced(items: Iterable[object]) -> str:
    return f"{{{', '.join(map(str, items))}}}"
