"""Inputs and outputs that stay on the device from run to run."""

import copy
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
        self._own_outputs = [name for name in self._order if name not in self._in_place.values()]
        self._bind_outputs()

    def _bind_outputs(self) -> None:
        shared = {output: self.input_value(name) for name, output in self._in_place.items()}
        for name in self._order:
            if name in shared:
                self.io.bind_ortvalue_output(name, shared[name])
            else:
                self.io.bind_output(name, self.device, self.device_id)
        self.io.synchronize_inputs()

    def sharing_inputs(self) -> "Binding":
        """A second binding of the inputs that this one has now, with outputs of its own."""
        twin = copy.copy(self)
        twin.io, twin._inputs = self._session.io_binding(), dict(self._inputs)
        for name, (_, value) in self._inputs.items():
            twin.io.bind_ortvalue_input(name, value)
        twin._bind_outputs()
        return twin

    def set_input(self, name: str, array: np.ndarray[Any, Any], resident: bool = False) -> None:
        """A `resident` input gets a buffer of its own on the device, which `overwrite` can refill."""
        array = array.copy() if resident and self.device == "cpu" else np.asarray(array, order="C")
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
        self._inputs[name][1].update_inplace(tensors.as_bits(np.asarray(array, order="C")))

    def feed_back(self, presents: dict[str, str]) -> None:
        """Make these outputs, by input, the next run's inputs."""
        outputs = dict(zip(self._order, self.io.get_outputs(), strict=True))
        for name, output in presents.items():
            self.io.bind_ortvalue_input(name, outputs[output])

    def release_outputs(self) -> None:
        """Let the next run allocate its outputs anew, at whatever size."""
        for name in self._own_outputs:
            self.io.bind_output(name, self.device, self.device_id)

    def input_value(self, name: str) -> ort.OrtValue:
        return self._inputs[name][1]

    def output_value(self, name: str) -> ort.OrtValue:
        return ort.OrtValue(self.io.get_outputs_as_ortvaluevector()[self._order.index(name)])

    def output(self, name: str) -> np.ndarray[Any, Any]:
        value = self.output_value(name)
        return tensors.to_array(value) if self.device == "cpu" else np.asarray(value.numpy())

    def run(self, options: ort.RunOptions | None = None) -> None:
        self._session.run_with_iobinding(self.io, options)
