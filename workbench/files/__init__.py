"""The user's files: reading them, and writing so that neither a failure nor a slip costs one."""

from workbench.files.inputs import note_input, protecting_inputs
from workbench.files.paths import PathLike, check_writable, is_remote, output_path, read_text, user_path
from workbench.files.staging import NO_SCRATCH_ROOM, as_write_error, move, seal, staged, write_text

__all__ = [
    "NO_SCRATCH_ROOM",
    "PathLike",
    "as_write_error",
    "check_writable",
    "is_remote",
    "move",
    "note_input",
    "output_path",
    "protecting_inputs",
    "read_text",
    "seal",
    "staged",
    "user_path",
    "write_text",
]
