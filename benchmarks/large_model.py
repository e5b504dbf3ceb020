"""The time and the private memory that a large model costs, beside a copy of its data file.

python -m benchmarks.large_model [--gigabytes 4] [--folder DIR]

Each row is a fresh process, whose imports are not timed. Private memory is resident less file-backed, sampled
every 5 ms, worker processes included. It needs five times the model's size on the disk.
"""

import argparse
import contextlib
import multiprocessing
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import psutil

import workbench as wb
from workbench.reports.tables import Table

PASSES = ("flash-decoding", "gather-rewrite", "cleanup")
WIDTH, HEADS = 4096, 32
LAYER = """
    same$ = Identity(x$)  {projections}
    turned$ = Gather<axis = -1>(q$, halves)  keys$ = Transpose<perm = [0, 1, 3, 2]>(k$)
    scores$ = MatMul(turned$, keys$)  weights$ = Softmax<axis = -1>(scores$)  context$ = MatMul(weights$, v$)
    by_token$ = Transpose<perm = [0, 2, 1, 3]>(context$)  joined$ = Reshape(by_token$, by_feature)
    out$ = MatMul(joined$, wo$)  x{next} = Add(x$, out$)
"""
PROJECTION = """flat_?$ = MatMul(same$, w?$)  split_?$ = Reshape(flat_?$, by_head)
    ?$ = Transpose<perm = [0, 2, 1, 3]>(split_?$)  """


def write_source(path, gigabytes):
    """An encoder with a quarter of its bytes in one table of embeddings."""
    layers = max(1, round(0.75 * gigabytes * 1e9 / (16 * WIDTH**2)))
    projections = "".join(PROJECTION.replace("?", part) for part in "qkv")
    body = "".join(
        LAYER.format(projections=projections, next=n + 1).replace("$", str(n)) for n in range(layers)
    )
    proto = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 18]>
        g (int64[batch, length] input_ids) => (float[batch, length, {WIDTH}] x{layers})
        <int64[4] by_head = {{0, 0, {HEADS}, -1}}, int64[3] by_feature = {{0, 0, {WIDTH}}}>
        {{ x0 = Gather(table, input_ids) {body} }}""")
    halves = np.roll(np.arange(WIDTH // HEADS), WIDTH // HEADS // 2)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(halves, "halves"))
    rows = {f"w{part}{n}": WIDTH for n in range(layers) for part in "qkvo"}
    rows["table"] = max(1, round(gigabytes * 1e9 / (4 * WIDTH**2)) - 4 * layers) * WIDTH
    block = np.random.default_rng(0).standard_normal((WIDTH, WIDTH), np.float32) / 128
    with Path(f"{path}.data").open("wb") as file:
        for name, count in rows.items():
            tensor = proto.graph.initializer.add(name=name, data_type=1, dims=[count, WIDTH], data_location=1)
            for key, value in (("location", f"{path.name}.data"), ("offset", file.tell())):
                tensor.external_data.add(key=key, value=str(value))
            for _ in range(count // WIDTH):
                block = np.roll(block, 1, axis=0)  # or cleanup would merge them
                file.write(block.data)
        file.flush()
        os.fsync(file.fileno())
    path.write_bytes(proto.SerializeToString())


def copy(folder):
    shutil.copyfile(folder / "source.onnx.data", folder / "copy")


def copy_and_sync(folder):
    copy(folder)
    with (folder / "copy").open("rb+") as file:
        os.fsync(file.fileno())


def rewrite_and_save(folder):
    tuned = wb.load(folder / "source.onnx").apply(*PASSES)
    assert all(step.rewritten for step in tuned.steps)
    tuned.save(folder / "tuned.onnx", external_data=False)  # above 2 GB it goes apart all the same


def keep_snapshots(folder):
    model = wb.load(folder / "source.onnx")
    assert len([model.apply(f"flash-decoding:splits={count}", *PASSES[1:]) for count in range(1, 21)]) == 20


def compare(folder):
    tempfile.tempdir = str(folder / "scratch")
    model = wb.load(folder / "source.onnx")
    report = wb.compare(model, model.apply(*PASSES), provider="cpu", dims={"length": 8}, seconds=0.1)
    assert report.accuracy.verdict == "pass", report
    assert report.latency, report


def timed(job, folder, results):
    wb.load("sample:detector").apply(*PASSES)
    began = time.perf_counter()
    job(folder)
    results.put(time.perf_counter() - began)


def watch(job, folder):
    """Seconds; and the peak bytes of the process's private memory, its workers' and its scratch files."""
    context = multiprocessing.get_context("spawn")
    child = context.Process(target=timed, args=(job, folder, results := context.SimpleQueue()))
    child.start()
    peaks, process = np.zeros(3), psutil.Process(child.pid)
    while child.is_alive():
        with contextlib.suppress(psutil.Error, OSError):
            own, *workers = (
                m.rss - m.shared for m in map(psutil.Process.memory_info, (process, *process.children()))
            )
            scratch = sum(file.stat().st_size for file in folder.glob("scratch/*/*"))
            peaks = np.maximum(peaks, [own, sum(workers), scratch])
        time.sleep(0.005)
    if child.exitcode:
        sys.exit(f"{job.__name__} failed")
    return results.get(), peaks


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--gigabytes", type=float, default=4)
    parser.add_argument("--folder", help="on the disk to measure")
    arguments = parser.parse_args()
    jobs = {
        "copy the data file": copy,
        "copy it and sync": copy_and_sync,
        "load, three passes, save": rewrite_and_save,
        "the same, over the earlier result": rewrite_and_save,
        "keep 20 results of the passes": keep_snapshots,
        "load, three passes, compare on the CPU": compare,
    }
    rows = []
    with tempfile.TemporaryDirectory(dir=arguments.folder) as name:
        (folder := Path(name)).joinpath("scratch").mkdir()
        write_source(folder / "source.onnx", arguments.gigabytes)
        for title, job in jobs.items():
            seconds, peaks = watch(job, folder)
            (folder / "copy").unlink(missing_ok=True)
            rows.append([title, f"{seconds:.1f}", *(f"{peak / 1e6:,.0f}" if peak else "" for peak in peaks)])
            print(*rows[-1], sep="\t", file=sys.stderr, flush=True)
        sizes = {file.name: file.stat().st_size for file in sorted(folder.glob("*.onnx*"))}
    print(Table(["job", "seconds", "private MB", "worker's MB", "scratch files, MB"], rows).to_markdown())
    print("\n" + "; ".join(f"{name}: {size / 1e6:,.2f} MB" for name, size in sizes.items()))


if __name__ == "__main__":
    main()
