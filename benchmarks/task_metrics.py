"""SQuAD on DistilBERT and perplexity on SmolLM2, in fp32 against 4-bit weights.

    python -m benchmarks.task_metrics DIR [squad|perplexity]... [--provider cpu] [--cross-check]

The models are exported into DIR unless they are there. The passages and questions in `task_data/` were
written by a language model, and the answers are model-labelled. Perplexity is that of the same passages.
`--cross-check` computes the original's figures again with transformers, in PyTorch.
"""

import argparse
import json
import math
from pathlib import Path

import workbench as wb
from workbench.measure import squad

QUESTIONS = Path(__file__).parent / "task_data/questions.json"
PARAGRAPHS = [one for article in json.loads(QUESTIONS.read_text())["data"] for one in article["paragraphs"]]
TEXTS = [paragraph["context"] for paragraph in PARAGRAPHS]
RECIPE = "quantize:bits=4,accuracy_level=0,embeddings=false"


def answers_in_pytorch(name):
    """The windows are the tokenizer's own, and every span is tried."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(name).requires_grad_(False)
    for context, asked in ((one["context"], asked) for one in PARAGRAPHS for asked in one["qas"]):
        room = 384 - 3 - len(tokenizer.tokenize(asked["question"]))
        cut = {"truncation": "only_second", "max_length": 384, "stride": room - 128, "padding": True}
        more = {"return_overflowing_tokens": True, "return_offsets_mapping": True, "return_tensors": "pt"}
        windows = tokenizer(asked["question"], context, **cut, **more)
        result, spans = model(windows.input_ids, windows.attention_mask), []
        for row, offsets in enumerate(windows.offset_mapping.tolist()):
            starts, ends = result.start_logits[row].tolist(), result.end_logits[row].tolist()
            inside = [at for at, side in enumerate(windows.sequence_ids(row)) if side == 1]
            pairs = ((first, last) for first in inside for last in inside if 0 <= last - first < 30)
            spans += [(starts[a] + ends[b], context[offsets[a][0] : offsets[b][1]]) for a, b in pairs]
        yield max(spans)[1], tuple(answer["text"] for answer in asked["answers"])


def squad_in_pytorch(name):
    graded = [squad.exact_match_and_f1(*pair, may_abstain=False) for pair in answers_in_pytorch(name)]
    exact, f1 = (100 * sum(column) / len(graded) for column in zip(*graded, strict=True))
    return f"F1 {f1:.2f}%, exact match {exact:.2f}%"


def perplexity_in_pytorch(name):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32").requires_grad_(False)
    texts = [tokenizer(text, return_tensors="pt").input_ids for text in TEXTS]
    total = sum(model(ids, labels=ids).loss.item() * (ids.numel() - 1) for ids in texts)
    return f"perplexity {math.exp(total / sum(ids.numel() - 1 for ids in texts)):.3f}"


TASKS = {
    "squad": (
        "distilbert/distilbert-base-cased-distilled-squad",
        "distilbert-squad",
        QUESTIONS,
        squad_in_pytorch,
    ),
    "perplexity": ("HuggingFaceTB/SmolLM2-135M-Instruct", "smollm2", TEXTS, perplexity_in_pytorch),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--provider", default="cpu")
    parser.add_argument("--cross-check", action="store_true")
    arguments = parser.parse_args()
    for task in arguments.tasks:
        name, folder, data, in_pytorch = TASKS[task]
        if not (path := arguments.folder / folder / "model.onnx").exists():
            wb.export(name, path.parent)
        model = wb.load(path)
        result = wb.evaluate(model, model.apply(RECIPE), data, task, provider=arguments.provider)
        print(f"{name}, {RECIPE}:", result.to_markdown(), sep="\n\n", flush=True)
        if arguments.cross_check:
            print(f"The original in PyTorch: {in_pytorch(name)}\n")


if __name__ == "__main__":
    main()
