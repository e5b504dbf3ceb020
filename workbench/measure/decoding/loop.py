"""Generating token by token. This runs in the worker.

On CUDA the token is chosen on the device. With a CUDA graph the device also writes the next step's inputs,
so the host only launches steps, one ahead of the token that it waits for.
"""

import contextlib
import itertools
import time
from collections.abc import Callable, Collection, Generator, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt
import onnx_ir as ir
import onnxruntime as ort

from workbench.interface import Role
from workbench.kernels import KernelUnavailable
from workbench.measure.decoding.planning import Ids, Plan
from workbench.progress import Progress
from workbench.runtime import host, replay
from workbench.runtime.binding import Binding
from workbench.runtime.sessions import Target, device_id

if TYPE_CHECKING:
    from workbench.runtime.choosing import Chooser

Arrays = Mapping[str, npt.NDArray[Any]]
Choose = Callable[[npt.NDArray[np.float32]], Ids]

REPORT_SECONDS = 0.1
MOST_GRAPHS = 16  # of one loop: its step, and prompts of as many other lengths. ONNX Runtime frees none
_DEVICE_WRITES = (Role.TOKENS, Role.POSITIONS, Role.MASK)  # in the order of `Chooser.feed`
_SAME_IN_EACH_STEP = (Role.TOKEN_TYPES, Role.USE_CACHE)
_DEVICE_READS = ("tensor(float)", "tensor(float16)", "tensor(bfloat16)")
_graph_numbers = itertools.count()
_warmed_up: set[Target] = set()
_captured: dict[Target, "Loop"] = {}  # the last one of each target, for the next prompt


def decode(
    progress: Progress,
    target: Target,
    plan: Plan,
    ids: Ids,
    mask: Ids,
    new_tokens: int,
    stop: Collection[int] = (),
    given: Arrays | None = None,
    choose: Choose | None = None,
) -> tuple[Ids, list[float]]:
    """The new tokens, and the seconds that each step took. Each step's tokens are emitted as they come.

    It ends early once every row has produced a token in `stop`. `given` is fed unchanged in every step.
    `choose` picks each row's token from its logits; without it the likeliest is taken.
    """
    steps, seconds, unfinished = [], [], set(range(len(ids)))
    with host.as_run_error():
        loop = _loop_for(target, plan, len(ids), given or {})
        progress.report("Generating")
        reported = last = time.perf_counter()
        with contextlib.closing(loop.tokens(ids, mask, new_tokens, choose)) as tokens:
            for chosen in tokens:
                now = time.perf_counter()
                seconds.append(now - last)
                last = now
                steps.append(chosen)
                progress.emit(listed := chosen.tolist())
                if not (unfinished := {row for row in unfinished if listed[row] not in stop}):
                    break
                if now - reported > REPORT_SECONDS:
                    progress.report("Generating", len(steps) / new_tokens)
                    reported = now
        if loop.clear():
            _captured[target] = loop
    return np.stack(steps, axis=1), seconds


def _loop_for(target: Target, plan: Plan, rows: int, given: Arrays) -> "Loop":
    """One that is ready for a prompt, with whatever a first run has to load behind it."""
    loop = _captured.pop(target, None)
    if loop and loop.takes(target, plan, given):
        loop.give(plan, given)
        return loop
    del loop  # its cache, before the next is allocated
    if target.provider != "cpu" and not target.replays_graph and target not in _warmed_up:
        _warm_up(target, plan, rows, given)
        _warmed_up.add(target)
    return Loop(target, plan, rows, given)


def _warm_up(target: Target, plan: Plan, rows: int, given: Arrays) -> Ids:
    ids, unpadded = np.zeros((rows, plan.fixed_step or 1), np.int64), replace(plan, pads_right=False)
    return next(Loop(target, unpadded, rows, given).tokens(ids, np.ones_like(ids), 1, None))


class _Graph:
    """The CUDA graph of a run with inputs like `feed`, and its own buffers for those and for the logits."""

    def __init__(self, shared: Binding, feed: Arrays, logits: str) -> None:
        self.binding, self._options = shared.sharing_inputs(), replay.run_options(next(_graph_numbers))
        for name, array in feed.items():
            self.binding.set_input(name, array, resident=True)
        self.binding.run(self._options)
        self.logits = self.binding.output_value(logits)
        self._options.add_run_config_entry("disable_synchronize_execution_providers", "1")

    def queue(self, feed: Arrays) -> None:
        """Start a run without waiting for it. Inputs that `feed` leaves out keep their values."""
        for name, array in feed.items():
            self.binding.overwrite(name, array)
        self.binding.run(self._options)


class Loop:
    """The buffers for one size of batch and, where the target replays them, its CUDA graphs."""

    def __init__(self, target: Target, plan: Plan, rows: int, given: Arrays) -> None:
        self._session, self._plan, self._given = host.opened(target), plan, _shapes(given)
        self._plain = Binding(self._session, target, plan.empty_cache())
        for name, array in given.items():
            self._plain.set_input(name, array, resident=True)
        logits = next(output for output in self._session.get_outputs() if output.name == plan.logits)
        self._chooser = _chooser(target, rows) if logits.type in _DEVICE_READS else None
        self._graphs: dict[int, _Graph] = {}  # by the number of tokens in a run
        self._lengths: set[int] = set()  # of the prompts so far
        self._worth_capturing: dict[int, Arrays] = {}
        if target.replays_graph:  # on a made-up first token, whose place in the cache the prompt overwrites
            ids = np.zeros((rows, 1), np.int64)
            self._graphs[1] = _Graph(self._plain, plan.feed(ids, np.ones_like(ids), 0), plan.logits)
        self._feeds_itself = self._let_device_feed()

    def takes(self, target: Target, plan: Plan, given: Arrays) -> bool:
        mine = self._session, self._plan.caches, self._plan.logits, self._given
        return mine == (host.opened(target), plan.caches, plan.logits, _shapes(given))

    def give(self, plan: Plan, given: Arrays) -> None:
        self._plan = plan
        for name, array in given.items():
            self._plain.overwrite(name, array)

    def tokens(self, ids: Ids, mask: Ids, count: int, choose: Choose | None) -> Generator[Ids, None, None]:
        plan, past = self._plan, 0
        if plan.pads_right:
            past = ids.shape[1] - 1  # the last tokens follow as a step, so that their logits lie together
            self._run_plainly(plan.feed_before_last(ids, mask))
        for step in range(count):
            feed, length = plan.feed(ids, mask, past), ids.shape[1] - past
            if step and self._feeds_itself and not choose:
                yield from self._run_ahead(feed, ids.shape[1], count - step)
                return
            if graph := self._graphs.get(length):
                graph.queue(feed)
                binding, logits = graph.binding, graph.logits
            else:
                if past and not plan.capacity:
                    self._plain.feed_back(plan.present_of)
                self._run_plainly(feed)
                binding, logits = self._plain, self._plain.output_value(plan.logits)
                self._note_prompt(length, feed, logits)
            yield (chosen := self._choice(binding, logits, len(ids), choose))
            past = ids.shape[1] if plan.present_of else 0
            ids, mask = np.column_stack([ids, chosen]), np.column_stack([mask, np.ones_like(chosen)])

    def clear(self) -> bool:
        """Empty the cache, and say whether the loop can take another prompt.

        What a mask hides must still be finite, and the last prompt may have overflowed.
        """
        if not (self._graphs and self._chooser):
            return False
        # Capturing takes several runs, so no first token waits for it.
        while self._worth_capturing:
            length, feed = self._worth_capturing.popitem()
            self._graphs[length] = _Graph(self._plain, feed, self._plan.logits)
        self._chooser.reset([self._plain.input_value(cache.name) for cache in self._plan.caches])
        return True

    def _note_prompt(self, length: int, feed: Arrays, logits: ort.OrtValue) -> None:
        """A length that is likely to return gets a graph, as launching takes longer than the work."""
        has_room = 0 < len(self._graphs) < MOST_GRAPHS
        is_likely = length in self._lengths or not self._lengths  # the first, as a cell is often run again
        # A graph would keep the logits of all positions for good.
        if has_room and is_likely and logits.shape()[1:-1] in ([], [1]):
            self._worth_capturing[length] = feed
        self._lengths.add(length)

    def _run_plainly(self, feed: Arrays) -> None:
        self._plain.release_outputs()
        for name, array in feed.items():
            self._plain.set_input(name, array)
        self._plain.run(replay.run_options(replay.NO_GRAPH))

    def _choice(self, binding: Binding, logits: ort.OrtValue, rows: int, choose: Choose | None) -> Ids:
        if self._chooser and not choose:
            self._chooser.queue(logits)
            return self._chooser.take()
        binding.io.synchronize_outputs()
        on_host = binding.output(self._plan.logits)
        scores = on_host.reshape(rows, -1, on_host.shape[-1])[:, -1].astype(np.float32)
        return choose(scores) if choose else scores.argmax(-1)

    def _run_ahead(self, first_feed: Arrays, length: int, count: int) -> Iterator[Ids]:
        """The steps from that which makes the text `length` long."""
        assert self._chooser
        graph = self._graphs[1]
        for step in range(count):
            graph.queue({} if step else first_feed)
            self._chooser.queue(graph.logits, mask_column=length + step)
            if step:
                yield self._chooser.take()
        yield self._chooser.take()

    def _let_device_feed(self) -> bool:
        """Have each choice write the next step's inputs, if it can write all that change."""
        changing = [slot for slot in self._plan.slots if slot.role not in _SAME_IN_EACH_STEP]
        names = {
            slot.role: slot.name
            for slot in changing
            if slot.role in _DEVICE_WRITES and slot.dtype in (ir.DataType.INT32, ir.DataType.INT64)
        }
        if not (self._graphs and self._chooser and len(names) == len(changing)):
            return False
        step = self._graphs[1].binding
        self._chooser.feed([step.input_value(names[r]) if r in names else None for r in _DEVICE_WRITES])
        return True


def _chooser(target: Target, rows: int) -> "Chooser | None":
    if not host.has_events(target.provider):
        return None
    from workbench.runtime.choosing import Chooser

    try:
        return Chooser(device_id(target.provider_options), rows)
    except KernelUnavailable:
        return None


def _shapes(arrays: Arrays) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in arrays.items()}
