"""Where ONNX Runtime really put a model's nodes."""

from typing import NamedTuple

import onnxruntime as ort

from workbench.runtime import providers


class Placed(NamedTuple):
    name: str
    op_type: str
    provider: str  # its short name


def placement(session: ort.InferenceSession) -> list[Placed]:
    """The session must have been told to record it, as the worker's are."""
    return [
        Placed(node.name, node.op_type, providers.short_name(part.ep_name))
        for part in session.get_provider_graph_assignment_info()
        for node in part.get_nodes()
    ]
