import numpy as np
from onnx import TensorProto, helper, numpy_helper

import workbench as wb


def stack(layers, padding=70):
    """Attention layers that share one mask, each with as many nodes as a real export's and tiny weights."""
    nodes, weights, random, x = [], [], np.random.default_rng(0), "x"

    def add(op_type, name, *inputs, **attributes):
        nodes.append(helper.make_node(op_type, inputs, [name], name=name, **attributes))
        return name

    for number in range(layers):
        at = f"layer{number}/"
        weights.append(numpy_helper.from_array(random.normal(0, 0.2, (32, 32)).astype("f"), f"w{number}"))
        query = add("MatMul", f"{at}query", x, f"w{number}")
        scores = add("MatMul", f"{at}scores", query, add("Transpose", f"{at}keys", x, perm=[0, 1, 3, 2]))
        shares = add("Softmax", f"{at}softmax", add("Add", f"{at}masked", scores, "mask"), axis=-1)
        y = add("MatMul", f"{at}mix", shares, x)
        for step in range(padding):
            y = add(("Neg", "Tanh")[step % 2], f"{at}step{step}", y)
        x = add("Add", f"{at}out", x, y)

    def port(name, *shape):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

    inputs = [port("x", 1, 2, "length", 32), port("mask", 1, 1, "length", "length")]
    graph = helper.make_graph(nodes, "stack", inputs, [port(x, 1, 2, "length", 32)], weights)
    return wb.load(helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)]))
