"""How the calls of fused operators are named. `workbench/ops` declares the operators."""

import onnx_ir as ir

DOMAIN = "workbench"
PORTABLE = "Portable"  # follows the operator's name in a call that no kernel answers to


def operator_name(node: ir.Node | ir.Function) -> str | None:
    """`Name`, for a call or a function that is named `Name`, `Name_2`, `NamePortable` and so on."""
    if node.domain != DOMAIN:
        return None
    name = node.op_type if isinstance(node, ir.Node) else node.name
    return name.partition("_")[0].removesuffix(PORTABLE)
