"""Fetching a model, and its external data, from the Hugging Face hub.

An address is hf://[TYPE/]OWNER/REPO[@REVISION]/FILE or a link to the hub's site.
"""

import contextlib
import dataclasses
import posixpath
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import HfUri, errors, hf_hub_download, list_repo_files, parse_hf_uri, snapshot_download

from workbench.errors import WorkbenchError
from workbench.files import external_data

_FORM = "Write hf://OWNER/REPO/FILE, such as hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx."


def parse(address: str) -> HfUri:
    try:
        found = parse_hf_uri(address.strip())
    except errors.HfUriError as error:
        if address.startswith("hf://"):
            raise WorkbenchError(f"{address} is not an address on the hub. {_FORM}") from error
        raise WorkbenchError(
            f"{address} is a web address, but not that of a file on Hugging Face. Download the file first."
        ) from error
    if not found.is_repo:
        raise WorkbenchError(f"{address} is in a bucket. Download the file first, with `hf buckets cp`.")
    return found


def as_text(address: HfUri) -> str:
    """The one spelling that results and the history keep."""
    return address.to_uri().replace("hf://models/", "hf://", 1)


def in_repository(address: str, name: str) -> str:
    """The address of another file, named from the root of the same repository and revision."""
    return as_text(dataclasses.replace(parse(address), path_in_repo=name))


def download(address: str) -> Path:
    """The local copy of a file. A model's external data comes with it."""
    found = parse(address)
    if not found.path_in_repo:
        raise WorkbenchError(f"{address} names no file. {_FORM}")

    def fetch(name: str) -> Path:
        with explaining_errors(found, name):
            return Path(hf_hub_download(found.id, name, repo_type=found.type, revision=found.revision))

    path = fetch(found.path_in_repo)
    for location in sorted(external_data.locations(path)):
        fetch(posixpath.normpath(posixpath.join(posixpath.dirname(found.path_in_repo), location)))
    return path


def files(address: HfUri) -> list[str]:
    """The repository's files. Where the hub is out of reach, those that were downloaded before."""
    where: dict[str, Any] = {"repo_type": address.type, "revision": address.revision}
    with explaining_errors(address):
        try:
            return list_repo_files(address.id, **where)
        except errors.HfHubHTTPError:
            raise
        except Exception:  # the kinds depend on the library's version and on its HTTP client
            root = Path(snapshot_download(address.id, local_files_only=True, **where))
            return [file.relative_to(root).as_posix() for file in root.rglob("*") if file.is_file()]


def download_all(address: HfUri, names: Sequence[str]) -> Path:
    """The local copy of the repository, with at least these files in it."""
    paths = [download(in_repository(as_text(address), name)) for name in names]
    return paths[-1].parents[names[-1].count("/")]


@contextlib.contextmanager
def explaining_errors(address: HfUri, file: str = "") -> Iterator[None]:
    """Turn what the hub's library raises into one sentence."""
    try:
        yield
    except errors.GatedRepoError as error:
        page = dataclasses.replace(address, revision=None, path_in_repo="").to_url()
        raise WorkbenchError(
            f"{address.id} is gated. Request access at {page}, then log in with `hf auth login`."
        ) from error
    except errors.RepositoryNotFoundError as error:
        raise WorkbenchError(
            f"The hub has no {address.type} {address.id}. If it is private, log in with `hf auth login`."
        ) from error
    except errors.RevisionNotFoundError as error:
        raise WorkbenchError(f"{address.id} has no branch, tag or commit {address.revision}.") from error
    except errors.LocalEntryNotFoundError as error:
        raise WorkbenchError(
            f"Cannot download {as_text(address)}: the hub cannot be reached, or it refused the request."
        ) from error
    except errors.EntryNotFoundError as error:
        raise WorkbenchError(f"{address.id} has no file {file or address.path_in_repo}.") from error
    except (errors.HfHubHTTPError, ValueError, OSError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise WorkbenchError(f"Cannot download {as_text(address)}: {cause}") from error
