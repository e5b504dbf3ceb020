"""What a fused operator declares. Its registration, build, types and generic tests derive from that."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy.typing as npt
import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.calls import DOMAIN, operator_name
from workbench.graph.facts import Facts

TURING, AMPERE, HOPPER = 75, 80, 90
ROOMY_ARCHITECTURES = (90, 100, 103)  # a block may have 227 KiB of shared memory


class Use(Enum):
    """What an operator does with an input, where code outside it needs to know."""

    DATA = auto()
    MASK = auto()  # acts on attention scores; a floating one is added to them


@dataclass(frozen=True)
class Slot:
    """An input or an output. The type "element" is that of the call's first input.

    One of the type "stored" has that type too, unless it is quantised.
    """

    name: str
    type: ir.DataType | Literal["element", "stored", "any"] = "element"
    optional: bool = False
    use: Use = Use.DATA


@dataclass(frozen=True)
class Variant:
    """What the kernel of some calls has to be compiled for. Only the operator reads `details`."""

    op: str
    dtype: ir.DataType
    details: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Image:
    """One compilation of a CUDA file. The operator's C reads `settings` as an array of ints, in order."""

    source: Path
    entries: tuple[str, ...]
    architecture: int
    dtype: ir.DataType
    settings: tuple[tuple[str, int], ...] = ()
    generated: str = ""  # CUDA C++ that follows the file

    @property
    def defines(self) -> list[str]:
        return [f"-D{name}={value}" for name, value in (("ELEMENT", int(self.dtype)), *self.settings)]


@dataclass(frozen=True)
class Registration:
    """One operator as ONNX Runtime sees it."""

    name: str
    dtype: ir.DataType
    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]
    images: tuple[Image, ...]  # in the order that the launcher tries them
    generated: str = ""  # C that defines `<name>_data`, which the operator's C gets as `op->data`


@dataclass(frozen=True)
class Example:
    """A small call, at awkward sizes, on which the generic tests hold the kernel against the body."""

    inputs: Sequence[npt.NDArray[Any]]
    signature: Hashable = None
    attributes: Mapping[str, Any] = field(default_factory=dict)


class FusedOp(ABC):
    """A call of a local function in the domain `workbench`, whose body a CUDA kernel can stand in for.

    The folder of the subclass holds the kernel, and C that defines `const Behaviour <name>_behaviour`.
    """

    name: ClassVar[str]
    inputs: ClassVar[tuple[Slot, ...]] = ()
    outputs: ClassVar[tuple[Slot, ...]] = ()
    joins_regions: ClassVar[bool] = False
    """Whether `compile` writes its body out, since a generated kernel does as well."""

    @abstractmethod
    def answers_to(self, op_type: str) -> bool:
        """Whether a kernel can be registered under this name."""

    @abstractmethod
    def variants(self, call: ir.Node, facts: Facts, model: ir.Model) -> Iterable[Variant]: ...

    @abstractmethod
    def registrations(
        self, variants: Sequence[Variant], architectures: Sequence[int]
    ) -> list[Registration]: ...

    def usual_variants(self) -> Iterable[Variant]:
        """Those of a library that is built for no model in particular."""
        return []

    @property
    def folder(self) -> Path:
        return Path(inspect.getfile(type(self))).parent

    def is_call(self, node: ir.Node) -> bool:
        return node.domain == DOMAIN and operator_name(node) == self.name


class WrittenOp(FusedOp):
    """One whose kernel is written by hand, for fixed inputs and outputs."""

    types: ClassVar[tuple[ir.DataType, ...]]  # those of the kernel
    entries: ClassVar[tuple[str, ...]]  # the kernels of `kernel.cu`, as the C numbers them
    most_bodies: ClassVar[int] = 1
    """Calls with different bodies need different names. The kernel answers to this many."""

    @abstractmethod
    def body(self, name: str, signature: Any, opset: int) -> ir.Function:
        """The portable form. `signature` is all that it depends on."""

    @abstractmethod
    def example(self, dtype: ir.DataType) -> Example: ...

    def signature(self, call: ir.Node, facts: Facts, opset: int) -> Hashable:
        """That of a call whose types have changed. None where its body serves every type."""
        return None

    def obstacle(self, call: ir.Node, facts: Facts) -> str | None:
        """Why the kernel cannot run this call, as a clause."""
        dtype = facts.dtype(walk.required_input(call, 0))
        return f"the kernel does not take {dtype.name.lower()}" if dtype and dtype not in self.types else None

    def variants(self, call: ir.Node, facts: Facts, model: ir.Model) -> Iterable[Variant]:
        dtype = facts.dtype(walk.required_input(call, 0))
        return [Variant(self.name, candidate) for candidate in ([dtype] if dtype else self.types)]

    def usual_variants(self) -> Iterable[Variant]:
        return [Variant(self.name, dtype) for dtype in self.types]

    def images(self, variants: Sequence[Variant], architecture: int) -> Iterable[Image]:
        return [Image(self.folder / "kernel.cu", self.entries, architecture, v.dtype) for v in variants]

    def registrations(self, variants: Sequence[Variant], architectures: Sequence[int]) -> list[Registration]:
        """Every name and type is registered: ONNX Runtime does not fall back from one type to the body."""
        images = tuple(image for number in architectures for image in self.images(variants, number))
        return [
            Registration(name, dtype, self.inputs, self.outputs, images)
            for name in self.kernel_names
            for dtype in self.types
        ]

    @property
    def kernel_names(self) -> list[str]:
        return [self.name, *(f"{self.name}_{number}" for number in range(2, self.most_bodies + 1))]

    def answers_to(self, op_type: str) -> bool:
        return op_type in self.kernel_names
