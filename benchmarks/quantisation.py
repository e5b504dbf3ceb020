"""The quantising recipes beside their peers, on the CPU.

    python -m benchmarks.quantisation DIR decoder --text FILE [--peer FILE]...
    python -m benchmarks.quantisation DIR encoder --text FILE
    python -m benchmarks.quantisation DIR images --images FOLDER

Models are made in DIR unless they are there. A peer is another tool's SmolLM2-135M-Instruct, as ONNX or GGUF.
A GGUF file is dequantised by transformers, which needs the packages gguf and accelerate, and is not timed.
Times are the CPU time of one thread, with the models taking turns.
"""

import argparse
import itertools
import re
import resource
import statistics
import time
from pathlib import Path

import numpy as np
import onnxruntime as ort
from tokenizers import Tokenizer

import workbench as wb
from workbench.measure import decoding
from workbench.measure.divergence import divergences, log_probabilities
from workbench.reports.tables import Table

DECODER, ENCODER, CLASSIFIER = (
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "Xenova/all-MiniLM-L6-v2",
    "microsoft/resnet-50",
)
WINDOWS, WINDOW, PROMPT, NEW_TOKENS = 8, 512, 32, 64
SESSIONS, TURN = 25, 4
SENTENCES, CALIBRATION_IMAGES, SCORED_IMAGES = 200, 64, 400
SEARCH = {"provider": "cpu", "time_budget": 600}  # enough for a busy machine
EXACT = ["flash-decoding", "cleanup", "fuse:attention=true"]


def cpu_seconds():
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def made(path, make):
    if not path.exists():
        began = cpu_seconds()
        print(make(path), f"\n{path.name} took {cpu_seconds() - began:.0f} CPU seconds.\n", flush=True)
    return path


def exported(name, folder):
    return made(folder / name.partition("/")[2] / "model.onnx", lambda path: wb.export(name, path.parent))


def megabytes(path):
    files = (path, *(wb.load(path).origin.data_files if path.suffix == ".onnx" else ()))
    return f"{sum(file.stat().st_size for file in files) / 1e6:.1f}"


def opened(path):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return ort.InferenceSession(path, options, ["CPUExecutionProvider"])


def seconds_in_turns(actions, rounds):
    times = {name: [] for name in actions}
    for _ in range(rounds + 1):
        for name, action in actions.items():
            began = time.process_time()
            action()
            times[name].append(time.process_time() - began)
    return {name: statistics.median(each[1:]) for name, each in times.items()}


def plan_of(path):
    return decoding.plan(wb.load(path).ir, 1, 1, 1)


class Decoder:
    def __init__(self, path, plan=None):
        self._session, self._plan = opened(path), plan or plan_of(path)

    def step(self, ids, past=0, cache=None):
        plan, names = self._plan, [self._plan.logits, *self._plan.present_of.values()]
        feed = plan.feed(ids[None], np.ones_like(ids)[None], past) | (cache or plan.empty_cache())
        logits, *presents = self._session.run(names, feed)
        return logits[0], dict(zip(plan.present_of, presents, strict=True))

    def logits(self, ids):
        return self.step(ids)[0]

    def generating(self, prompt):
        """A function that makes the next few tokens. After the last, it goes back to the prompt's end."""
        first = self.step(prompt)

        def tokens():
            while True:
                ids, (logits, cache) = prompt, first
                for _ in range(NEW_TOKENS):
                    ids = np.append(ids, logits[-1].argmax())
                    logits, cache = self.step(ids, len(ids) - 1, cache)
                    yield ids[-1]

        stream = tokens()
        return lambda: list(itertools.islice(stream, TURN))


def rates(files, prompt):
    """Turns are short, since a busy machine's pace changes within a second.

    Two sessions of one file can differ by a tenth, so each is opened many times, in changing order.
    """
    names, found = list(files), []
    plans = {name: plan_of(path) for name, path in files.items()}
    for at in range(SESSIONS):
        order = names[at % len(names) :] + names[: at % len(names)]
        turns = {name: Decoder(files[name], plans[name]).generating(prompt) for name in order}
        found.append(seconds_in_turns(turns, NEW_TOKENS // TURN))
        del turns
        print({name: round(TURN / found[-1][name]) for name in names}, "tokens/s", flush=True)
    return {name: [TURN / each[name] for each in found] for name in names}


def speed_cells(rates, baseline):
    """The mean rate, and its ratio to the baseline's in the same turns, with a 95% interval."""
    if not rates:
        return ["", ""]
    logs = np.log(rates) - np.log(baseline)
    margin = 2 * logs.std(ddof=1) / len(logs) ** 0.5
    ratio, low, high = np.exp(logs.mean() + np.array([0, -margin, margin]))
    return [f"{statistics.geometric_mean(rates):.0f}", f"{ratio:.3f} ({low:.3f} to {high:.3f})"]


def gguf_logits(path):
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(
        path.parent, gguf_file=path.name, dtype=torch.float32
    )
    return lambda ids: model.requires_grad_(False)(torch.tensor(ids)[None]).logits[0].numpy()


def decoder(folder, text, peers):
    """No model sees the text before it is scored: they calibrate on what they sample."""
    source = exported(DECODER, folder)
    makers = {
        "8 bits": lambda out: wb.optimize(source, out, [*EXACT, "quantize:bits=8"], provider="cpu"),
        "llm-4bit": lambda out: wb.optimize(source, out, "llm-4bit", provider="cpu"),
        "tune --max-size 106": lambda out: wb.tune(source, out, max_size=106, **SEARCH),
    }
    files = {"float": source}
    files |= {
        name: made(folder / (re.sub(r"\W+", "-", name) + ".onnx"), make) for name, make in makers.items()
    }
    files |= {"/".join(path.parts[-2:]): path for path in peers}
    decoders = {name: path for name, path in files.items() if path.suffix == ".onnx"}
    ids = Tokenizer.from_file(str(source.with_name("tokenizer.json"))).encode(text[:50_000]).ids
    windows = np.reshape(ids[: WINDOWS * WINDOW], (WINDOWS, WINDOW))
    speeds, last = rates(decoders, windows[0, :PROMPT]), [*decoders][-1]
    rows, expected, losses = [], [], {}
    for name, path in files.items():
        read = Decoder(path).logits if name in decoders else gguf_logits(path)
        found = [log_probabilities(read(window)[:-1]) for window in windows]
        expected = expected or found
        losses[name] = -np.mean(
            [p[np.arange(WINDOW - 1), ids[1:]] for p, ids in zip(found, windows, strict=True)]
        )
        divergence = np.mean(list(map(divergences, expected, found)))
        rise, speed = np.expm1(losses[name] - losses["float"]), speed_cells(speeds.get(name), speeds[last])
        perplexity = f"{np.exp(losses[name]):.2f} ({rise:+.1%})"
        rows.append([name, megabytes(path), perplexity, f"{divergence:.4f}", *speed])
    return Table(["SmolLM2-135M-Instruct", "MB", "perplexity", "KL", "tokens/s", f"to {last}"], rows)


def encoder(folder, text):
    """The search sees other sentences than those that are scored."""
    from onnxruntime.quantization import quantize_dynamic

    source = wb.load(f"hf://{ENCODER}/onnx/model.onnx")
    sentences = [one for one in re.split(r"(?<=\.)\s+", text[:400_000]) if len(one) > 40]
    seen, scored = sentences[:SENTENCES], sentences[-SENTENCES:]
    files = {
        "float": source.origin.path,
        "tune --data --max-drop 0.01": made(
            folder / "minilm-tuned.onnx",
            lambda out: wb.tune(source, out, data=seen, max_drop=0.01, **SEARCH),
        ),
        "quantize_dynamic, per channel": made(
            folder / "minilm-peer.onnx",
            lambda out: quantize_dynamic(source.to_proto(), out, per_channel=True),
        ),
    }
    sessions, times = {name: opened(path) for name, path in files.items()}, []
    for length in (32, 128):
        feed = wb.make_inputs(source, {"batch_size": 1, "sequence_length": length})
        runs = {name: lambda s=session, feed=feed: s.run(None, feed) for name, session in sessions.items()}
        times.append(seconds_in_turns(runs, 60))
    rows = []
    for name, path in files.items():
        cosine = wb.evaluate(source, path, scored, "cosine", provider="cpu").scores[0].after
        rows.append([name, megabytes(path), f"{cosine:.4f}", *(f"{each[name] * 1e3:.1f}" for each in times)])
    return Table(["all-MiniLM-L6-v2", "MB", "mean cosine", "ms, 32 tokens", "ms, 128 tokens"], rows)


def pixels(file):
    """As the model's preprocessor makes them."""
    from PIL import Image, ImageOps

    image = ImageOps.fit(Image.open(file).convert("RGB"), (256, 256), Image.Resampling.BICUBIC)
    scaled = np.asarray(image.crop((16, 16, 240, 240))) / 255
    return ((scaled - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).astype(np.float32).transpose(2, 0, 1)


def images(folder, pictures):
    """Both tools calibrate on the same images, and are scored on others."""
    from onnxruntime import quantization

    source = exported(CLASSIFIER, folder)
    found = sorted(file for file in pictures.iterdir() if file.suffix.lower() in (".jpg", ".jpeg", ".png"))
    chosen = np.random.default_rng(0).permutation(found)[: CALIBRATION_IMAGES + SCORED_IMAGES]
    seen, scored = np.split(np.stack(list(map(pixels, chosen))), [CALIBRATION_IMAGES])

    class Reader(quantization.CalibrationDataReader):
        feeds = ({"pixel_values": image[None]} for image in seen)

        def get_next(self):
            return next(self.feeds, None)

    def peer(out):
        clean = wb.load(source).apply("cleanup", "fuse:target=onnx").save(folder / "resnet-clean.onnx")
        quantization.quantize_static(
            clean, out, Reader(), per_channel=True, activation_type=quantization.QuantType.QUInt8
        )

    files = {
        "float": source,
        "int8:mode=static": made(
            folder / "resnet-int8.onnx",
            lambda out: wb.calibrate(source, "int8:mode=static", {"pixel_values": seen}).model.save(out),
        ),
        "quantize_static, per channel": made(folder / "resnet-peer.onnx", peer),
    }
    sessions = {name: opened(path) for name, path in files.items()}

    def top(name, image):
        return sessions[name].run(None, {"pixel_values": image[None]})[0].argmax()

    seconds = seconds_in_turns({name: lambda name=name: top(name, scored[0]) for name in files}, 30)
    answers = {name: np.array([top(name, image) for image in scored]) for name in files}
    rows = [
        [
            name,
            megabytes(path),
            f"{np.mean(answers[name] == answers['float']):.1%}",
            f"{seconds[name] * 1e3:.1f}",
        ]
        for name, path in files.items()
    ]
    return Table(["ResNet-50", "MB", f"top-1 agreement on {len(scored)} images", "ms"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="+", choices=["decoder", "encoder", "images"])
    parser.add_argument("--text", type=Path)
    parser.add_argument("--images", type=Path)
    parser.add_argument("--peer", type=Path, action="append", default=[])
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    for part in given.parts:
        if not (given.images if part == "images" else given.text):
            parser.error(f"{part} needs {'--images' if part == 'images' else '--text'}")
        if part == "images":
            table = images(given.folder, given.images)
        else:
            text = given.text.read_text(encoding="utf-8")
            table = (
                decoder(given.folder, text, given.peer) if part == "decoder" else encoder(given.folder, text)
            )
        print(table.to_text(), "\n", flush=True)


if __name__ == "__main__":
    main()
