"""The CUDA C++ of a program, which follows `rows.cu` or `product.cu`."""

from collections.abc import Iterable, Mapping, Sequence

from workbench.graph.facts import Dim
from workbench.ops.region.expressions import FLOAT_BITS, Element, Expression, Level, ValueKind
from workbench.ops.region.program import Program
from workbench.ops.region.schedule import BLOCK_THREADS, OutputWrite, Part, needed_by, roots
from workbench.ops.region.tensors import LOAD, LOAD_VECTOR, REDUCTIONS, STORAGE, Lowering, Product, Tensor


def device_source(program: Program, stem: str) -> str:
    """The names of the kernels start with `stem`."""
    lines = ["", f"#define NAMED(kernel) {stem}##kernel", "", *_function(program, "before", program.before)]
    if program.product and program.low.product:
        lines += ["", *_function(program, "after", program.product.after)]
        lines += [
            "",
            *_product(program, program.low.product),
            "",
            "PRODUCT_KERNELS(Product)",
            "ROW_KERNELS(after)",
        ]
    return "\n".join([*lines, "ROW_KERNELS(before)", ""])


def format_members(whole: Product) -> list[str]:
    """What `weights.cuh` calls a format."""
    packed = whole.quantisation
    zero_points = packed and packed.zero_points
    return [
        f"using ZeroPoint = {STORAGE[zero_points.dtype] if zero_points else 'unsigned char'};",
        f"static constexpr bool HAS_ZERO_POINTS = {str(bool(zero_points)).lower()};",
        f"static constexpr int BITS = {packed.bits if packed else 16};",
        f"static constexpr int BLOCK_SIZE = {packed.block_size if packed else whole.depth};",
    ]


def _block(head: str, body: Iterable[str]) -> list[str]:
    return [f"{head} {{".lstrip(), *(f"  {line}" if line else "" for line in body), "}"]


def _function(program: Program, name: str, parts: Sequence[Part]) -> list[str]:
    low = program.low
    sizes: list[Element] = [size for part in parts for size in (part.rows, part.chunks)]
    body = _preamble(
        program,
        [*sizes, *(root for part in parts for root in roots(part))],
        [s for p in parts for s in p.stores],
    )
    for part in parts:
        blocks = f"blocks_for({low.text(part.rows, {})}, {BLOCK_THREADS // part.threads})"
        body += _block(f"if (block < {blocks})", [*_PartWriter(program, part).lines(), "return;"])
        body += [f"block -= {blocks};"] * (part is not parts[-1])
    head = f"DEVICE void {name}(const RegionArguments &a, Index block, Targets targets)"
    return ["template <class Index, bool ALIGNED>", *_block(head, body)]


def _preamble(program: Program, elements: list[Element], stores: Sequence[OutputWrite]) -> list[str]:
    """The sizes, and the tensors that are read or written."""
    low, tensors = program.low, _slots(program)
    loads = (e.operands[0] for e in needed_by(low, elements) if e.template in (LOAD, LOAD_VECTOR))
    written = {store.slot for store in stores}
    slots = sorted({slot for slot in loads if isinstance(slot, int)} | written)
    counts = {slot: (x.write.target if x.write else x).count for slot in slots for x in [tensors[slot]]}
    lines = [
        f"const Index {e.name} = {low.spell(e, {})};"
        for e in needed_by(low, [*elements, *counts.values()])
        if _is_size(e)
    ]
    for slot, count in counts.items():
        data = f"a.tensors[{slot}]"
        if slot in written:
            data = f"targets.left({data})" if slot == program.scratch else f"targets.output({data})"
        declared = f"Tensor<{STORAGE[tensors[slot].dtype]}, Index, ALIGNED>"
        lines.append(f"const {declared} t{slot}({data}, {low.text(count, {})});")
    return lines


def _slots(program: Program) -> list[Tensor]:
    whole = program.low.product
    return [*program.inputs, *program.outputs, *([whole.left, whole.result] if whole else [])]


def _is_size(expression: Expression) -> bool:
    return expression.level is Level.SIZE and expression.kind is ValueKind.INDEX


class _Writer:
    def __init__(self, low: Lowering, variables: Mapping[str, Dim]) -> None:
        self.low = low
        self.spelled = {e: name for name, variable in variables.items() for e in low.parts(variable)}

    def text(self, element: Element) -> str:
        return self.low.text(element, self.spelled)

    def statements(self, expressions: Iterable[Expression]) -> list[str]:
        lines = []
        for e in expressions:
            if e.template == FLOAT_BITS:
                spelled = self.low.spell(e, {})
                self.spelled[e] = f"({spelled})" if spelled.startswith("-") else spelled
            elif e.template and not _is_size(e):
                lines.append(f"const {e.kind.value} {e.name} = {self.low.spell(e, self.spelled)};")
        return lines

    def store(self, store: OutputWrite, value: str, condition: str) -> str:
        wanted = condition if store.wanted == 1 else f"{condition} && {self.text(store.wanted)}"
        return (
            f"t{store.slot}.store{'_chunk' * store.is_vector}({self.text(store.offset)}, {wanted}, {value});"
        )


class _PartWriter(_Writer):
    """One pass over a thread's chunks for each reduction, and a last one that stores.

    Where the chunks fit registers, an earlier pass loads them all, and what a later pass needs is held.
    """

    def __init__(self, program: Program, part: Part) -> None:
        super().__init__(program.low, part.variables)
        self.storage: dict[Element, str] = {slot: STORAGE[x.dtype] for slot, x in enumerate(_slots(program))}
        self.part = part
        self.done: set[Expression] = set()

    def lines(self) -> list[str]:
        low, part = self.low, self.part
        everything = needed_by(low, roots(part))
        reductions = [e for e in everything if e.template in REDUCTIONS.values()]
        wide = [store for store in part.stores if not store.is_per_row]
        passes: list[list[Element]] = [[e.operands[0]] for e in reductions]
        passes.append([x for store in wide for x in (store.value, store.offset, store.wanted)])
        early: list[Element] = []
        if part.held and reductions:
            loads = (e for e in everything if e.template in (LOAD, LOAD_VECTOR) and e.level > Level.ROW)
            early = [e for e in loads if set(reductions).isdisjoint(needed_by(low, [e]))]
        held = self._held([early, *passes], reductions) if part.held else set()

        lines = [
            f"constexpr int LANES = {part.lanes}, THREADS = {part.threads};  // in a chunk, and for a row",
            f"const Index row = block * {BLOCK_THREADS // part.threads} + threadIdx.x / THREADS;",
            f"const bool in_rows = row < {self.text(part.rows)};",
        ]
        lines += self._pass(early, held, []) if early else []
        for reduction, (term,) in zip(reductions, passes, strict=False):
            name, kind = reduction.name, reduction.kind.value
            lines.append(f"{reduction.template}<{kind}> {name}_own;")
            lines += self._pass([term], held, [], name)
            lines.append(f"const {kind} {name} = of_row<THREADS>({name}_own);")
            self.done.add(reduction)
        lines += self._pass(passes[-1], held, wide) if wide else []
        for store in (store for store in part.stores if store.is_per_row):
            lines += self.statements(self._new([store.value, store.offset, store.wanted], Level.ROW))
            lines.append(self.store(store, self.text(store.value), "in_rows && threadIdx.x % THREADS == 0"))
        return lines

    def _held(self, passes: list[list[Element]], reductions: list[Expression]) -> set[Expression]:
        """The data that one pass computes and a later one reads. Indices are computed again."""
        computed, held = set(reductions), set[Expression]()
        for elements in passes:
            found = needed_by(self.low, elements, computed.__contains__)
            held |= computed.intersection(found)
            computed |= {e for e in found if e.level > Level.ROW and e.kind is not ValueKind.INDEX}
        return held.difference(reductions)

    def _new(self, elements: list[Element], *levels: Level) -> list[Expression]:
        found = needed_by(self.low, elements, self.done.__contains__)
        new = [e for e in found if e not in self.done and max(e.level, Level.ROW) in levels]
        self.done.update(e for e in new if e.level <= Level.ROW)
        return new

    def _pass(
        self, elements: list[Element], held: set[Expression], stores: list[OutputWrite], total: str = ""
    ) -> list[str]:
        part, lines = self.part, self.statements(self._new(elements, Level.ROW))
        of_chunk, of_lane = (self._new(elements, level) for level in (Level.CHUNK, Level.LANE))
        keeps = {
            e: f"held{e.number}[step]{'[lane]' * (e.level is Level.LANE)}"
            for e in (*of_chunk, *of_lane)
            if e in held
        }
        for e in keeps:
            declared = (
                f"Vector<{self.storage[e.operands[0]]}, LANES>" if e.template == LOAD_VECTOR else e.kind.value
            )
            lines.append(f"{declared} held{e.number}[{part.held}]{'[LANES]' * (e.level is Level.LANE)};")

        chunk = [f"const bool inside = in_rows && chunk < {self.text(part.chunks)};"] * bool(stores or total)
        chunk += self.statements(of_chunk) + [f"{keeps[e]} = {e.name};" for e in of_chunk if e in keeps]
        lane = self.statements(of_lane) + [f"{keeps[e]} = {e.name};" for e in of_lane if e in keeps]
        lane += [f"if (inside) {total}_own.add({self.text(elements[0])});"] if total else []
        after = []
        for store in stores:
            if store.is_vector:
                chunk.append(f"{store.value.kind.value} out{store.slot}[LANES];")
                lane.append(f"out{store.slot}[lane] = {self.text(store.value)};")
                after.append(self.store(store, f"out{store.slot}", "inside"))
            else:
                lane.append(self.store(store, self.text(store.value), "inside"))
        chunk += _block("UNROLL for (int lane = 0; lane < LANES; lane++)", lane) if lane else []
        self.spelled |= keeps
        self.done.update(keeps)
        if part.held is None:
            end = self.text(part.chunks)
            loop = f"UNROLL_SOME for (Index chunk = threadIdx.x % THREADS; chunk < {end}; chunk += THREADS)"
            return lines + _block(loop, chunk + after)
        own = "const Index chunk = step * THREADS + threadIdx.x % THREADS;"
        return lines + _block(f"UNROLL for (int step = 0; step < {part.held}; step++)", [own, *chunk, *after])


def _product(program: Program, whole: Product) -> list[str]:
    """The constants of the skeleton in `product.cu`, and what it does with each sum."""
    assert program.product is not None
    low, packed, finishes = program.low, whole.quantisation, program.product.finishes
    zero_points = packed and packed.zero_points
    constants = {
        "COLUMNS": whole.columns,
        "DEPTH": whole.depth,
        "DISTANCE": program.product.distance,
        "LEFT": program.product.left,
        "WEIGHTS": whole.weights.source.slot,
        "SCALES": packed.scales.source.slot if packed else -1,
        "ZERO_POINTS": zero_points.source.slot if zero_points else -1,
    }
    stores = [finish.store for finish in finishes]
    elements: list[Element] = [x for store in stores for x in (store.value, store.offset, store.wanted)]
    body = ["using Index = int;", "constexpr bool ALIGNED = true;", "const Targets targets{};"]
    body += _preamble(program, elements, stores)
    for finish in finishes:
        writer, store = _Writer(low, finish.variables), finish.store
        lines = writer.statements(needed_by(low, [store.value, store.offset, store.wanted]))
        head = f"if (const int column = own - {finish.first}; column >= 0 && column < {finish.width})"
        body += _block(head, [*lines, writer.store(store, writer.text(store.value), "true")])
    members = [
        f"using Element = {STORAGE[whole.left.dtype]};",
        *format_members(whole),
        *(f"static constexpr int {name} = {value};" for name, value in constants.items()),
        "",
        "static DEVICE void prepare(const RegionArguments &a, int block, Targets targets) {",
        "  before<int, true>(a, block, targets);",
        "}",
        "",
        "template <class Sums>",
        *_block("static DEVICE void finish(const RegionArguments &a, int row, int own, Sums sums)", body),
    ]
    return [*_block("struct Product", members)[:-1], "};"]
