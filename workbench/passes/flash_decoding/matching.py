"""From a softmax to the attention around it: two products, and what the nodes between them mean."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.facts import Facts
from workbench.passes.flash_decoding import operators, softmaxes
from workbench.passes.flash_decoding.layouts import Axis, Layout, finest, flat, matched, meaning, new_axis
from workbench.passes.flash_decoding.operators import FLOATS, first, is_product, label
from workbench.passes.flash_decoding.scores import AFTER_SOFTMAX, BEFORE_SOFTMAX, VIEWS, Scores
from workbench.passes.flash_decoding.softmaxes import Axes, Softmax
from workbench.passes.record import Declined

MOST_NODES = 96  # that are searched on either side of a softmax
NEAR = 10  # steps from a softmax to a product, for it to look like attention

Path = list[ir.Value]  # each is computed from the one before
Placed = tuple[ir.Value, Layout]


@dataclass(frozen=True)
class Attention:
    softmax: Softmax
    query: Placed
    key: Placed
    value: Placed
    scores: Scores
    rows: Axis  # every index that has a softmax of its own
    keys: Axis
    key_features: Axis
    value_features: Axis
    output: Placed
    log_sum_exps: list[Placed]


def looks_like_attention(softmax: Softmax) -> bool:
    """A classifier's softmax has no product after it."""

    def upstream(node: ir.Node) -> Iterable[ir.Node]:
        return node.predecessors()

    def downstream(node: ir.Node) -> Iterable[ir.Node]:
        return node.successors()

    for neighbours in (downstream, upstream):
        level = {softmax.node}
        for _ in range(NEAR):
            level = {
                n for node in level for n in neighbours(node) if n.op_type not in ("ArgMax", "Shape", "TopK")
            }
            if any("MatMul" in node.op_type or is_product(node) for node in level):
                break
        else:
            return False
    return True


def find_attentions(softmax: Softmax, facts: Facts) -> list[Attention]:
    """Each way to read the nodes as attention: where two products are added, either may be Q Kᵀ."""
    after, found, reasons = _path_to_values(softmax, facts), [], []
    for before in _paths_from_products(softmax.scores):
        try:
            found.append(_read(before, softmax, after, facts))
        except Declined as reason:
            reasons.append(reason)
    if not found:
        raise reasons[0]
    return found


def _paths_from_products(scores: ir.Value) -> Iterator[Path]:
    pending, seen, obstacles, any_found = [[scores]], set[ir.Node](), [], False
    while pending and len(seen) < MOST_NODES:
        path = pending.pop(0)
        node = path[0].producer()
        if node is None or node in seen:
            continue
        seen.add(node)
        if is_product(node):
            any_found = True
            yield path
        elif walk.is_op(node, *BEFORE_SOFTMAX) and (node.op_type != "Concat" or len(node.inputs) == 1):
            alone = node.op_type in (*VIEWS, "Clip", "Div")
            carriers = node.inputs[:1] if alone else node.inputs[node.op_type == "Where" :]
            pending += [[value, *path] for value in carriers if value is not None]
        elif node.op_type != "Constant":
            obstacles.append(node)
    if not any_found:
        origin = f"come through {label(obstacles[0])}" if obstacles else "are not computed here"
        raise Declined(f"Its scores {origin}, not from a floating-point MatMul by way of scales and masks.")


def _path_to_values(softmax: Softmax, facts: Facts) -> Path:
    pending, obstacles = [[softmax.weights]], []
    for _ in range(MOST_NODES):
        if not pending:
            break
        path = pending.pop(0)
        for node, index in path[-1].uses():
            if is_product(node):
                return [*path, node.outputs[0]]
            if walk.is_op(node, *AFTER_SOFTMAX) and not operators.only_looks(node, index):
                pending.append([*path, node.outputs[0]])
            elif node.op_type not in ("CastLike", "IsNaN", "ReduceSum", "Shape"):
                obstacles.append(node)
    through = f" pass through {label(obstacles[0])}, and" if obstacles else ""
    raise Declined(
        f"Its probabilities{through} do not go unchanged into a floating-point MatMul with the values."
    )


def _producer(value: ir.Value) -> ir.Node:
    node = value.producer()
    assert node is not None
    return node


def _read(before: Path, softmax: Softmax, after: Path, facts: Facts) -> Attention:
    if any(value.graph is not softmax.node.graph for value in (*before, *after)):
        raise Declined("It lies partly inside a subgraph and partly outside.")
    if facts.dtype(before[0]) not in FLOATS:
        raise Declined(f"The type of {before[0].name} is unknown, or not floating-point.")
    scores, operands, key_features = _first_product(_producer(before[0]), facts)
    scores.reach(before[0])
    for earlier, value in pairwise(before):
        scores.before_softmax(_producer(value), earlier)
        scores.reach(value)
    if softmax.axes is None:
        raise Declined(
            f"The rank of {softmax.scores.name} is unknown. Declare the shapes of the model's inputs."
        )
    keys = flat(scores.layout[axis] for axis in softmax.axes)
    at_softmax = scores.layout
    query, key = _query_and_key(operands, keys, scores, softmax.axes)
    scores.layouts[after[0]] = scores.layout
    for earlier, value in pairwise(after[:-1]):
        scores.after_softmax(_producer(value), earlier)
        scores.layouts[value] = scores.layout
    values, output, value_features = _second_product(_producer(after[-1]), after[-2], scores, keys)
    if softmax.late_total is not None:
        output = (_late_quotient(softmax, after, facts), output[1])
    rows = dict.fromkeys((*flat(at_softmax), *flat(output[1])))
    attention = Attention(
        softmax,
        query,
        key,
        values,
        scores,
        rows=tuple(index for index in rows if index not in flat([keys, value_features])),
        keys=keys,
        key_features=key_features,
        value_features=value_features,
        output=output,
        log_sum_exps=list(_log_sum_exps(scores, keys, values[0])),
    )
    _check_readers(attention, before, after)
    return attention


def _query_and_key(operands: list[Placed], keys: Axis, scores: Scores, axes: Axes) -> list[Placed]:
    """K is the operand that the softmax runs along."""
    along = [set(keys) & set(meaning(flat(layout))) for _, layout in operands]
    query, key = (1, 0) if along[0] else (0, 1)
    if along[query] or along[key] != set(keys):
        hint = " Before opset 13, Softmax also covers every axis after its own." if axes[1:] else ""
        listed = f"{'axes' if axes[1:] else 'axis'} {', '.join(map(str, axes))}"
        raise Declined(f"It normalises over {listed}, not over the keys alone.{hint}")
    if any(set(finest(shifted)) != set(keys) for shifted in scores.shifted_along):
        raise Declined("A maximum is subtracted from the scores, but it is not taken over the keys.")
    for term in scores.terms:
        if term.kind in ("times", "over") and set(meaning(flat(term.layout))) & set(keys):
            raise Declined(f"The scores are scaled key by key, by {term.value.name}.")
    return [operands[query], operands[key]]


def _first_product(node: ir.Node, facts: Facts) -> tuple[Scores, list[Placed], Axis]:
    product = operators.read_product(node, facts)
    values = [walk.required_input(node, index) for index in (0, 1)]
    sizes = [
        dict(zip(labels, facts.shape(v) or (), strict=True))
        for labels, v in zip(product.operands, values, strict=True)
    ]
    axes: dict[Hashable, Axis] = {}
    for name in {**sizes[0], **sizes[1]}:
        known = [given[name] for given in sizes if given.get(name, 1) != 1]
        axes[name] = new_axis(min(known, key=lambda size: not isinstance(size, int), default=1))
    operands = [
        (value, tuple(matched(axes[name], size) for name, size in given.items()))
        for value, given in zip(values, sizes, strict=True)
    ]
    features = flat(axis for name, axis in axes.items() if name not in product.result)
    return Scores(facts, tuple(axes[name] for name in product.result), product.factor), operands, features


def _second_product(
    node: ir.Node, weights: ir.Value, scores: Scores, keys: Axis
) -> tuple[Placed, Placed, Axis]:
    product = operators.read_product(node, scores.facts)
    position = node.inputs.index(weights)
    values = walk.required_input(node, 1 - position)
    axes = dict(zip(product.operands[position], scores.layout, strict=True))
    summed = flat(axis for name, axis in axes.items() if name not in product.result)
    if set(summed) != set(finest(keys)):
        raise Declined(f"{label(node)} sums over another axis than the one that the softmax normalises.")
    if product.factor != 1:
        raise Declined(f"{label(node)} scales its result.")
    layout, features = [], []
    for name, size in zip(
        product.operands[1 - position], operators.shape_of(values, scores.facts), strict=True
    ):
        if name not in axes:
            features.append(axes.setdefault(name, new_axis(size)))
        elif name in product.result:
            axes[name] = axes[name] or new_axis(size)
        summed_whole = name not in product.result and node.op_type != "Einsum"
        layout.append(axes[name] if summed_whole else matched(axes[name], size))
    return (
        (values, tuple(layout)),
        (node.outputs[0], tuple(axes[name] for name in product.result)),
        flat(features),
    )


def _late_quotient(softmax: Softmax, after: Path, facts: Facts) -> ir.Value:
    """exp(scores) V, divided by the sum of exp(scores)."""
    product, shape = _producer(after[-1]), facts.shape(softmax.scores) or ()
    if len(after) == 2 and product.op_type == "MatMul" and first(product) is after[0]:
        for node in after[-1].consumers():
            divisor = softmaxes.divisor_of(node, after[-1])
            same = divisor is not None and softmaxes.unviewed(divisor) is softmax.late_total
            if divisor is not None and same and facts.shape(divisor) == (*shape[:-1], 1):
                return node.outputs[0]
    raise Declined("Its exponentials are not directly divided by their sum.")


def _log_sum_exps(scores: Scores, keys: Axis, values: ir.Value) -> Iterator[Placed]:
    seen = set()
    for value in scores.final:
        layout = scores.layouts[value]
        for form in softmaxes.with_casts(value):
            for total, axes in softmaxes.log_sum_exps(form, scores.facts):
                if set(flat(layout[axis] for axis in axes)) == set(finest(keys)) and total not in seen:
                    seen.add(total)
                    if not _feeds(total, values):
                        rest = tuple(axis for position, axis in enumerate(layout) if position not in axes)
                        yield total, scores.reshape(rest, total)


def _feeds(value: ir.Value, target: ir.Value) -> bool:
    pending, seen = [target], {target}
    while pending and value not in seen:
        node = pending.pop().producer()
        inner = [n for graph in walk.subgraphs(node) for n in walk.nodes(graph)] if node else []
        fresh = {v for n in ([node, *inner] if node else []) for v in n.inputs if v is not None} - seen
        seen |= fresh
        pending += fresh
    return value in seen


def _check_readers(attention: Attention, before: Path, after: Path) -> None:
    """Were the scores still needed elsewhere, the rewrite would only add to the work."""
    replaced = {attention.output[0], *(value for value, _ in attention.log_sum_exps)}
    on_path = {*before, *after}
    for value in (*before, *after[:-1])[::-1]:
        what = "scores" if value in before else "probabilities"
        if value.is_graph_output():
            raise Declined(
                f"Its {what} are an output ({value.name}), and a fused attention never stores them."
            )
        for node, index in value.uses():
            aside = not operators.only_looks(node, index) and node.outputs[0] not in on_path
            if aside and not _ends_in(node, replaced):
                raise Declined(
                    f"Its {what} are also read by {label(node)}, and a fused attention never stores them."
                )


def _ends_in(start: ir.Node, replaced: set[ir.Value]) -> bool:
    pending, seen = [start], {start}
    while pending:
        for value in pending.pop().outputs:
            if value in replaced:
                continue
            fresh = {use.node for use in value.uses() if not operators.only_looks(*use)} - seen
            seen |= fresh
            pending += fresh
            if value.is_graph_output() or len(seen) > MOST_NODES:
                return False
    return True
