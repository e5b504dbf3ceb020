"""`gather-rewrite`: `selection` reads a node, `lattice` finds its pattern, `plan` and `emit` replace it."""

from collections import defaultdict
from dataclasses import dataclass
from typing import ClassVar

import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.facts import Facts
from workbench.passes.base import Pass
from workbench.passes.edit import Edit
from workbench.passes.gather_rewrite.counted import CountedView, counted_view
from workbench.passes.gather_rewrite.emit import Writer, obstacle, write_steps
from workbench.passes.gather_rewrite.lattice import Lattice, Pattern, analyse
from workbench.passes.gather_rewrite.plan import MAX_SLICES, Bounds, Cut, Join, Operation, View, steps_for
from workbench.passes.gather_rewrite.selection import GATHERS, GatherSelection, reads_a_size, select

_COPIES_TWICE = (
    "Slices and a Concat copy each element twice, and on CUDA that is often slower than the Gather was. "
    "Compare the two models, and list in skip any roll or window that became slower."
)


@dataclass(frozen=True)
class Match:
    node: ir.Node
    selection: GatherSelection
    pattern: Pattern | None  # None where there are no indices
    steps: list[Operation]
    dtype: ir.DataType | None

    @property
    def run(self) -> range | None:
        """The indices, if they are consecutive in an axis of known length."""
        pattern, selection = self.pattern, self.selection
        if not isinstance(pattern, Lattice) or pattern.loops not in ((), ((pattern.size, 1),)):
            return None
        plain = selection.length and len(selection.block) == 1 and not selection.crop
        return range(pattern.offset, pattern.offset + pattern.size) if plain else None


@dataclass(frozen=True)
class GatherRewrite(Pass):
    """Turn Gathers with regular constant indices into Slice, Reshape, Transpose and Expand.

    Exact, since elements only move. The indices leave the file, and are no longer read in every run.
    """

    name: ClassVar[str] = "gather-rewrite"
    looks_for: ClassVar[frozenset[str]] = frozenset(GATHERS)
    recipe_order = 40
    tune_values: ClassVar = {}

    def run(self, edit: Edit) -> None:
        size_readers = sum(map(_reads_a_size, walk.nodes(edit.model.graph)))
        matches = []
        for node, found in edit.matches(lambda node, facts: _match(node, facts, edit.opset)):
            if isinstance(found, CountedView):
                result = found.write(edit.before(node))
                chain = _chain(result, walk.required_input(node, 0))
                edit.replace(node.outputs[0], result)
                edit.record(node, f"every element in order: {_listed(chain)}", _kind(chain))
            else:
                matches.append(found)

        partitions = {match.node: group for group in _partitions(matches) for match in group}
        pieces: dict[ir.Node, ir.Value] = {}
        for match in matches:
            node, selection = match.node, match.selection
            build, data = edit.before(node), walk.required_input(node, 0)
            if group := partitions.get(node):
                if node not in pieces:
                    outputs = build.split(data, [m.selection.indices.size for m in group], selection.axis)
                    pieces.update(zip((m.node for m in group), outputs, strict=True))
                block = (selection.indices.size,)
                writer = Writer(build, selection, match.dtype)
                result = writer.chain(pieces[node], block, [View(selection.indices.shape)])
                how, kind = f"one of {len(group)} outputs of a Split", "Split"
            else:
                result = write_steps(build, data, match.steps, selection, match.dtype)
                chain = _chain(result, data)
                how, kind = _listed(chain), _kind(chain)
                if any(isinstance(step, Join) for step in match.steps):
                    edit.note(_COPIES_TWICE)
            old = node.outputs[0]
            if result.shape is not None and not old.is_graph_output():  # what the writer declared must stay
                old.type, old.shape = result.type, result.shape
            edit.replace(old, result)
            edit.record(node, f"{_words(match)}: {how}", kind)
        if size_readers:
            edit.note(
                f"Gathers that only read sizes from a Shape stay as they are ({size_readers}): "
                "slices would add nodes and save nothing. cleanup folds those whose sizes are known."
            )


def _reads_a_size(node: ir.Node) -> bool:
    return walk.is_op(node, *GATHERS) and walk.is_used(node.outputs[0]) and reads_a_size(node)


def _match(node: ir.Node, facts: Facts, opset: int) -> Match | CountedView | str | None:
    if not walk.is_op(node, *GATHERS) or reads_a_size(node):
        return None
    if view := counted_view(node, facts):
        return view
    if opset < 7:
        return f"Opset {opset} is too old for ONNX Runtime. Export with opset 9 or later."
    selection = select(node, facts)
    if isinstance(selection, str):
        return selection
    indices, length = selection.indices, selection.length
    pattern = analyse(indices, length)
    steps: list[Operation] | None
    if indices.shape == (0,):
        steps = [Cut((0,), (Bounds(0, 0, 0, 1),))]
    elif not indices.size:
        return "It has no indices, so there is nothing to gain."
    elif pattern is None:
        return "Its indices follow no regular pattern, so Gather is the best operator for them."
    elif length is not None and not 0 <= pattern.lowest <= pattern.highest < length:
        index = pattern.highest if pattern.highest >= length else pattern.lowest - length
        return f"Index {index} is out of range for an axis of {length}. Correct the exported model."
    elif (steps := steps_for(pattern, shape=indices.shape, length=length, stepped=opset >= 10)) is None:
        if steps_for(pattern, shape=indices.shape, length=length) is not None:
            return f"Slice takes no steps in opset {opset}. Export with opset 10 or later."
        return f"It picks {pattern.describe()}, which would take more than {MAX_SLICES} slices."
    elif len(selection.block) > 1 and not (steps and isinstance(steps[0], View)):
        steps = [View((length or 0,)), *steps]
    dtype = facts.dtype(walk.required_input(node, 0))
    return obstacle(steps, selection, dtype, opset) or Match(node, selection, pattern, steps, dtype)


def _partitions(matches: list[Match]) -> list[list[Match]]:
    """Groups of siblings whose runs lie end to end and fill their axis, each in the axis's order."""
    siblings = defaultdict(list)
    for match in matches:
        if (run := match.run) and len(run) != match.selection.length:
            siblings[match.node.graph, match.node.inputs[0], match.selection.axis].append((run, match))
    groups = []
    for family in siblings.values():
        reaching: dict[int, tuple[int, Match]] = {}  # by where a tiling from 0 ends: its last run
        for run, match in sorted(family, key=lambda sibling: sibling[0].start):
            if run.start == 0 or run.start in reaching:
                reaching.setdefault(run.stop, (run.start, match))
        end, group = family[0][1].selection.length, []
        while end in reaching:
            end, match = reaching[end]
            group.append(match)
        groups.append(group[::-1])
    return groups


def _words(match: Match) -> str:
    selection, pattern = match.selection, match.pattern
    before, after = selection.before, selection.after
    if before is None or after is None or not (before or after) or len(selection.block) > 1:
        noun = "element"
    elif len(after) < 2:
        noun = "row" if after else "column"
    else:
        noun = "channel" if len(before) == 1 else "slice"
    if pattern is None:
        return f"no {noun}s"
    if (run := match.run) and len(run) == selection.length:
        return f"every {noun} in order"
    if shift := _roll(selection, pattern):
        return f"the {noun}s rolled to start at {shift}"
    return pattern.describe(noun)


def _roll(selection: GatherSelection, pattern: Pattern) -> int:
    """The first index, if the rest count up from it and round the whole axis."""
    if pattern.size != selection.length:
        return 0
    if isinstance(pattern, Lattice):
        half = pattern.size // 2
        return half if pattern.loops == ((2, -half), (half, 1)) else 0
    first, *rest = parts = pattern.lattices()
    ranges = len(pattern.shape) == 1 and all(loop.stride == 1 for part in parts for loop in part.loops)
    return first.offset if ranges and [(p.offset, p.size) for p in rest] == [(0, first.offset)] else 0


def _chain(result: ir.Value, data: ir.Value) -> list[ir.Node]:
    """The new nodes from `data` to `result`, along their first inputs."""
    nodes: list[ir.Node] = []
    while result is not data and (node := result.producer()):
        nodes.insert(0, node)
        result = walk.required_input(node, 0)
    return nodes


def _listed(chain: list[ir.Node]) -> str:
    names = (f"Concat of {len(n.inputs)} such" if n.op_type == "Concat" else n.op_type for n in chain)
    return ", ".join(names) or "dropped"


def _kind(chain: list[ir.Node]) -> str:
    return ", ".join(node.op_type for node in chain) or "nothing"
