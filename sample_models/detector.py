"""A YOLO-like detector with random weights, whose views were all exported as Gathers."""

import numpy as np
import onnx

from workbench.sample_models.text import Tensors, assemble, ints

SIDE, CLASSES = 320, 11


def build() -> onnx.ModelProto:
    random = np.random.default_rng(0)
    coarse, fine = SIDE // 8, SIDE // 4
    source = np.arange(fine, dtype=np.int64) // 2
    tensors: Tensors = {
        "even": np.arange(0, SIDE, 2, dtype=np.int64),
        "odd": np.arange(1, SIDE, 2, dtype=np.int64),
        "shuffle": np.arange(32, dtype=np.int64).reshape(4, 8).T.ravel(),
        "nearest_pixel": source[:, None] * coarse + source,
        "box_columns": np.arange(4, dtype=np.int64),
        "class_columns": np.arange(CLASSES, dtype=np.int64) + 5,
        "object_column": ints(4),
        "flat_image": ints(0, 0, -1),
    }

    def conv(
        name: str, x: str, channels: tuple[int, int], kernel: int, stride: int = 1, silu: bool = True
    ) -> str:
        shape = (channels[1], channels[0], kernel, kernel)
        tensors[f"{name}_kernel"] = random.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape).astype(
            np.float32
        )
        tensors[f"{name}_bias"] = random.normal(0, 0.1, channels[1]).astype(np.float32)
        attributes = f"pads = {[kernel // 2] * 4}, strides = {[stride] * 2}"
        text = f"{name}_conv = Conv<{attributes}>({x}, {name}_kernel, {name}_bias)\n"
        return (
            text + silu * f"{name}_sigmoid = Sigmoid({name}_conv)\n{name} = Mul({name}_conv, {name}_sigmoid)"
        )

    text = f"""
    detector (float[batch_size, 3, {SIDE}, {SIDE}] images)
    => (float[batch_size, {fine * fine}, 4] boxes, float[batch_size, {fine * fine}, {CLASSES}] scores) {{
        even_rows = Gather<axis = 2>(images, even)
        odd_rows = Gather<axis = 2>(images, odd)
        top_left = Gather<axis = 3>(even_rows, even)
        top_right = Gather<axis = 3>(even_rows, odd)
        bottom_left = Gather<axis = 3>(odd_rows, even)
        bottom_right = Gather<axis = 3>(odd_rows, odd)
        focus = Concat<axis = 1>(top_left, bottom_left, top_right, bottom_right)
        {conv("stem", "focus", (12, 16), 3)}
        {conv("fine", "stem", (16, 32), 3, stride=2)}
        shuffled = Gather<axis = 1>(fine, shuffle)
        {conv("coarse", "shuffled", (32, 64), 3, stride=2)}
        {conv("lateral", "coarse", (64, 32), 1)}
        lateral_flat = Reshape(lateral, flat_image)
        upsampled = Gather<axis = 2>(lateral_flat, nearest_pixel)
        pyramid = Concat<axis = 1>(upsampled, fine)
        {conv("neck", "pyramid", (64, 32), 1)}
        {conv("head", "neck", (32, 5 + CLASSES), 1, silu=False)}
        head_flat = Reshape(head_conv, flat_image)
        head_by_cell = Transpose<perm = [0, 2, 1]>(head_flat)
        cells = Sigmoid(head_by_cell)
        boxes = Gather<axis = 2>(cells, box_columns)
        objectness = Gather<axis = 2>(cells, object_column)
        classes = Gather<axis = 2>(cells, class_columns)
        scores = Mul(classes, objectness)
    }}"""
    return assemble(text, tensors)
