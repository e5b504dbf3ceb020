"""Store the installed GPU build's kernel registry, for `workbench check`.

ONNX Runtime starts each of its providers to list them, so CUDA's and TensorRT's libraries must load.
"""

import json

from workbench.targets import registry


def main() -> None:
    content = registry.ask_runtime()
    if not content["cuda"]:
        raise SystemExit("This needs the GPU build of ONNX Runtime.")

    def written(value: object) -> str:
        """An operator to a line."""
        if isinstance(value, dict):
            rows = (f'"{key}":{json.dumps(rows, separators=(",", ":"))}' for key, rows in value.items())
            return "{\n" + ",\n".join(rows) + "\n}"
        return json.dumps(value, indent=0)

    release = content["onnxruntime"].rpartition(".")[0]
    parts = ",\n".join(f'"{key}":{written(value)}' for key, value in content.items())
    (registry.FOLDER / f"kernels-{release}.json").write_text(f"{{\n{parts}\n}}\n")


if __name__ == "__main__":
    main()
