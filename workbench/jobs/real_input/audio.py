"""A sound file as a model's input, by the model's own preprocessor."""

import importlib.util
from typing import Any, cast

import numpy as np
import numpy.typing as npt

from workbench.errors import WorkbenchError
from workbench.files import PathLike, note_input, user_path
from workbench.jobs.real_input.configs import Configs
from workbench.model import Model

_CONFIG = "preprocessor_config.json"


class SoundPreprocessor:
    def __init__(self, model: Model) -> None:
        if missing := [
            name for name in ("transformers", "soundfile", "soxr") if not importlib.util.find_spec(name)
        ]:
            raise WorkbenchError(
                f"Sound needs {', '.join(missing)}. In the project's folder, run: pip install '.[audio]'"
            )
        import transformers

        configs = Configs(model)
        settings = configs.read(_CONFIG) or configs.read("processor_config.json").get("feature_extractor")
        if not (isinstance(settings, dict) and "sampling_rate" in settings):
            raise WorkbenchError(f"{model.name} has no {_CONFIG} that says how to prepare sound for it.")
        kind = getattr(transformers, str(settings.get("feature_extractor_type")), None)
        if not (isinstance(kind, type) and issubclass(kind, transformers.SequenceFeatureExtractor)):
            raise WorkbenchError(f"The {_CONFIG} of {model.name} names no preprocessor of transformers.")
        self._name, self._extractor = model.name, cast(Any, kind).from_dict(settings)

    def features(self, file: PathLike) -> dict[str, npt.NDArray[Any]]:
        """The inputs for a batch of one, by name."""
        rate, most = self._extractor.sampling_rate, getattr(self._extractor, "n_samples", None)
        samples = _read(file, rate)
        if most and len(samples) > most:
            raise WorkbenchError(
                f"{file} lasts {len(samples) / rate:.1f} s, but {self._name} takes only {most / rate:g} s "
                "at a time. Cut it into shorter parts."
            )
        return dict(self._extractor(samples, sampling_rate=rate, return_tensors="np"))


def _read(file: PathLike, rate: int) -> npt.NDArray[np.float32]:
    """One channel, at this rate."""
    import soundfile
    import soxr

    note_input(path := user_path(file))
    try:
        with path.open("rb") as opened:
            channels, own_rate = soundfile.read(opened, dtype="float32", always_2d=True)
    except OSError as error:
        raise WorkbenchError(f"Cannot read {file}: {error.strerror or error}.") from error
    except soundfile.SoundFileError as error:
        raise WorkbenchError(f"Cannot read {file} as sound. Save it as WAV, FLAC, Ogg or MP3.") from error
    if not channels.size:
        raise WorkbenchError(f"{file} holds no sound.")
    return np.asarray(soxr.resample(channels.mean(axis=1), own_rate, rate), np.float32)
