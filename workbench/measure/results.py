"""Whole results, and their JSON form."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from workbench.display import PlottedResult, TabularResult
from workbench.errors import WorkbenchError
from workbench.measure.accuracy import Accuracy, OutputError
from workbench.measure.answers import Answers
from workbench.measure.caveats import Caveat
from workbench.measure.latency import Latency
from workbench.runtime.environment import Environment

FORMAT_VERSION = 1


@dataclass(frozen=True, repr=False)
class Comparison(PlottedResult):
    """What a rewrite did to one model at one size."""

    model: str
    fingerprint: str  # of the first model
    passes: tuple[str, ...]  # between the two, in text form
    dims: dict[str, int]
    environment: Environment
    accuracy: Accuracy
    latency: Latency | None  # None where the second model does not run, or timing was not asked for
    notes: tuple[str, ...] = ()
    recorded: bool = False  # shipped with a sample, rather than measured here
    stored: bool = False  # measured earlier, and read from the store of trials
    other_graphs: dict[str, "Comparison"] = dataclasses.field(default_factory=dict)  # of a whole model
    why_untimed: str | None = None  # where timing was asked for, and failed

    @property
    def provider(self) -> str:
        """The provider that really ran."""
        return self.environment.provider

    @property
    def latency_ms(self) -> float | None:
        return self.latency.after_ms if self.latency else None

    def to_dict(self) -> dict[str, Any]:
        fields = plain(dataclasses.asdict(self))
        if self.latency:
            del fields["latency"]["rounds_ms"]
        fields["other_graphs"] = {name: one.to_dict() for name, one in self.other_graphs.items()}
        return {"version": FORMAT_VERSION, "provider": self.provider, **fields}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Comparison":
        check_version(stored.get("version"))
        parts = {
            "environment": from_fields(Environment, stored["environment"]),
            "accuracy": accuracy_from_dict(stored["accuracy"]),
            "latency": stored["latency"] and from_fields(Latency, stored["latency"]),
            "other_graphs": {
                name: cls.from_dict(one) for name, one in stored.get("other_graphs", {}).items()
            },
        }
        comparison: Comparison = from_fields(cls, {**stored, **parts})
        return comparison


@dataclass(frozen=True, repr=False)
class Sweep(TabularResult):
    """One comparison with the original for each combination of options and sizes, all on one device."""

    trials: tuple[Comparison, ...]
    swept_dims: tuple[str, ...] = ()  # those that were given several sizes
    elsewhere: tuple["Sweep", ...] = ()  # what other devices have stored of the same trials
    notes: tuple[str, ...] = ()

    def by_size(self) -> dict[tuple[int, ...], "Sweep"]:
        """The sweep at each combination of the sizes of `swept_dims`. Each has its own `best`."""
        groups: dict[tuple[int, ...], list[Comparison]] = {}
        for trial in self.trials:
            groups.setdefault(tuple(trial.dims[label] for label in self.swept_dims), []).append(trial)
        return {sizes: Sweep(tuple(trials)) for sizes, trials in groups.items()}

    @property
    def best(self) -> Comparison | None:
        """The fastest accurate trial. Speed-ups decide, as the machine's speed drifts between trials."""
        good = [(t, t.latency) for t in self.trials if t.latency and t.accuracy.verdict == "pass"]
        if not good:
            return None
        paired = all(latency.speedup for _, latency in good)
        return max(good, key=lambda one: (one[1].speedup or 0.0) if paired else -one[1].after_ms)[0]

    def to_dict(self) -> dict[str, Any]:
        return {
            "version": FORMAT_VERSION,
            "provider": self.trials[0].provider,
            "trials": [{**trial.to_dict(), "latency_ms": trial.latency_ms} for trial in self.trials],
            "swept_dims": list(self.swept_dims),
            "elsewhere": [other.to_dict() for other in self.elsewhere],
            "notes": list(self.notes),
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Sweep":
        trials, elsewhere = map(Comparison.from_dict, stored["trials"]), stored.get("elsewhere", ())
        swept, notes = (tuple(stored.get(key, ())) for key in ("swept_dims", "notes"))
        return cls(tuple(trials), swept, tuple(map(cls.from_dict, elsewhere)), notes)


def accuracy_from_dict(stored: Mapping[str, Any]) -> Accuracy:
    """Release 0.1 stored at most one caveat, as its kind alone."""
    early = [{"kind": stored["caveat"], "sentence": stored["reason"]}] if stored.get("caveat") else []
    parts = {
        "outputs": [from_fields(OutputError, output) for output in stored["outputs"]],
        "caveats": [from_fields(Caveat, caveat) for caveat in stored.get("caveats") or early],
        "answers": stored.get("answers") and from_fields(Answers, stored["answers"]),
    }
    accuracy: Accuracy = from_fields(Accuracy, {**stored, **parts})
    return accuracy


def check_version(version: object) -> None:
    if version != FORMAT_VERSION:
        raise WorkbenchError(f"The result has format version {version}. Upgrade ONNX Workbench.")


def plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return list(map(plain, value)) if isinstance(value, tuple) else value


def from_fields(cls: Any, stored: Mapping[str, Any]) -> Any:
    names = {field.name for field in dataclasses.fields(cls)}
    return cls(**{key: tuple(v) if isinstance(v, list) else v for key, v in stored.items() if key in names})
