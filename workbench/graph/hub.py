"""Fetching a model, and its external data, from the Hugging Face hub."""

from pathlib import Path, PurePosixPath

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError
from huggingface_hub import errors, hf_hub_download

from workbench.errors import WorkbenchError
from workbench.graph import walk


def download(address: str) -> Path:
    """The local copy of hf://OWNER/REPO[@REVISION]/FILE."""
    parts = address.removeprefix("hf://").split("/", 2)
    if len(parts) < 3 or not all(parts):
        raise WorkbenchError(
            f"{address} names no file. Write hf://OWNER/REPO/FILE, such as .../onnx/model.onnx."
        )
    owner, repository, file = parts
    repository, _, revision = repository.partition("@")

    def fetch(name: str) -> Path:
        try:
            return Path(hf_hub_download(f"{owner}/{repository}", name, revision=revision or None))
        except errors.LocalEntryNotFoundError as error:
            raise WorkbenchError(
                f"Cannot download {address}: the hub is out of reach, or refuses."
            ) from error
        except errors.EntryNotFoundError as error:
            raise WorkbenchError(f"{owner}/{repository} has no file {name}.") from error
        except errors.RepositoryNotFoundError as error:
            raise WorkbenchError(
                f"The hub has no model {owner}/{repository}, or it needs a login (`hf auth login`)."
            ) from error
        except (errors.HfHubHTTPError, ValueError, OSError) as error:
            raise WorkbenchError(
                f"Cannot download {address}: {str(error).strip().splitlines()[0]}"
            ) from error

    path = fetch(file)
    for location in _data_files(path):
        fetch(str(PurePosixPath(file).parent / location))
    return path


def _data_files(path: Path) -> set[str]:
    try:
        model = ir.from_proto(onnx.load_model(path, format="protobuf", load_external_data=False))
    except (DecodeError, ir.serde.SerdeError):
        return set()  # reading it will say what is wrong
    return {str(tensor.location) for tensor in walk.tensors(model) if isinstance(tensor, ir.ExternalTensor)}
