"""Inputs and outputs that stay on the device from run to run."""

from typing import Any

import numpy as np
import onnxruntime as ort

from workbench.runtime import providers, tensors
from workbench.runtime.sessions import Target, device_id


class Binding:
    """Binds a feed, and each of the target's `in_place` outputs to the buffer of its input."""

    def __init__(self, session: ort.InferenceSession, target: Target, feed: tensors.Feed) -> None:
        self._session, self.io = session, session.io_binding()
        self.device, self.device_id = (
            providers.output_device(target.provider),
            device_id(target.provider_options),
        )
        self._in_place = dict(target.in_place)
        self._inputs: dict[str, tuple[np.ndarray[Any, Any], ort.OrtValue]] = {}
        self._order = [output.name for output in session.get_outputs()]
        for name, array in feed.items():
            self.set_input(name, array, resident=name in self._in_place)
        shared = {output: self._inputs[name][1] for name, output in self._in_place.items()}
        self._own_outputs = [name for name in self._order if name not in shared]
        for name in self._order:
            if name in shared:
                self.io.bind_ortvalue_output(name, shared[name])
            else:
                self.io.bind_output(name, self.device, self.device_id)
        self.io.synchronize_inputs()

    def set_input(self, name: str, array: np.ndarray[Any, Any], resident: bool = False) -> None:
        """A `resident` input gets a buffer of its own on the device, which `overwrite` can refill."""
        array = array.copy() if resident else array
        value = tensors.to_value(array)
        if resident and self.device != "cpu":
            element = value.element_type()
            value = ort.OrtValue.ortvalue_from_shape_and_type(
                list(array.shape), element, self.device, self.device_id
            )
            value.update_inplace(tensors.as_bits(array))
        self._inputs[name] = array, value
        self.io.bind_ortvalue_input(name, value)  # copied now, if need be, to the device that reads it

    def overwrite(self, name: str, array: np.ndarray[Any, Any]) -> None:
        self._inputs[name][1].update_inplace(tensors.as_bits(array))

    def feed_back(self, presents: dict[str, str]) -> None:
        """Make these outputs, by input, the next run's inputs."""
        outputs = dict(zip(self._order, self.io.get_outputs(), strict=True))
        for name, output in presents.items():
            self.io.bind_ortvalue_input(name, outputs[output])

    def release_outputs(self) -> None:
        """Let the next run allocate its outputs anew, at whatever size."""
        for name in self._own_outputs:
            self.io.bind_output(name, self.device, self.device_id)

    def output(self, name: str) -> np.ndarray[Any, Any]:
        value = self.io.get_outputs()[self._order.index(name)]
        return tensors.to_array(value) if self.device == "cpu" else np.asarray(value.numpy())

    def run(self, options: ort.RunOptions | None = None) -> None:
        self._session.run_with_iobinding(self.io, options)
