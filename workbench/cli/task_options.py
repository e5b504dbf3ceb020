"""The arguments of the commands that run a model on the user's data."""

from pathlib import Path
from typing import Annotated, Any

import typer

Data = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        help="Examples to calibrate and judge on: text, JSON, CSV, .npz, or a folder of images or sounds.",
    ),
]
Task = Annotated[
    str,
    typer.Option(
        metavar="NAME",
        help="How to score: squad, perplexity, top-1, cosine, closeness or wer. auto chooses from the "
        "model's outputs.",
    ),
]
Tokenizer = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="A tokenizer.json or hf://OWNER/REPO, if none is beside the model."),
]
Limit = Annotated[
    int | None, typer.Option(help="Use only this many examples. For perplexity, it counts tokens.")
]
MaxDrop = Annotated[
    float | None,
    typer.Option(
        metavar="SHARE",
        help="How much worse the task's first score may get. With --data it is 0.01 by default.",
    ),
]


def judging(
    data: Path | None, max_drop: float | None, task: str, tokenizer: str | None, limit: int | None
) -> dict[str, Any]:
    """The keyword arguments of the jobs that judge a recipe on data."""
    return {"data": data, "max_drop": max_drop, "task": task, "tokenizer": tokenizer, "limit": limit}
