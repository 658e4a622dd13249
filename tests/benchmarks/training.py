"""`make bench`: training speed beside the peers. Arguments pick rows by a part of their name.

Each contender has a process of its own for each row, so that thread pools and peak memory stay
apart. After one first run, which compiles, they take turns, in an order that reverses each round.
"""

import multiprocessing
import os
import resource
import statistics
import sys
import time
import warnings
from importlib import import_module

from common import format_timings, write_report
from work import ROWS, compute_reconstruction_error, load

ROUNDS = 3
TORCH_PEERS = ("torch", "torch_bfloat16")
PAUSE = 0.15  # lets the last contender's threads stop spinning


def serve(name, work, pipe):
    warnings.simplefilter("ignore")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    module = import_module("ours" if name.startswith(("dbnrun", "products")) else "peers")
    run = getattr(module, name)(work, *load(work))
    while pipe.recv():
        started = time.perf_counter()
        result = run()
        pipe.send(time.perf_counter() - started)
    megabytes = get_peak_megabytes()
    value = result()
    if value is None:
        quality = ""
    elif work.kind == "rbm":
        quality = f"error {compute_reconstruction_error(work, *value):.1f}"
    else:
        quality = f"log Z {value:.2f}" if work.kind == "ais" else f"{value:.1%} right"
    pipe.send((quality, megabytes))


def get_peak_megabytes():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return round(peak / (2**20 if sys.platform == "darwin" else 2**10))


def run_benchmark(work):
    """Each contender's seconds in its first run and in each round, and its quality and memory."""
    context, pipes, first = multiprocessing.get_context("spawn"), {}, {}
    on_torch = [f"dbnrun_{peer}" for peer in work.peers if peer.startswith("torch")]
    for name in ["dbnrun", "products", *on_torch, *work.peers]:
        pipes[name], child_pipe = context.Pipe()
        context.Process(target=serve, args=(name, work, child_pipe), daemon=True).start()
        child_pipe.close()
        pipes[name].send(True)
        first[name] = pipes[name].recv()
    seconds = {name: [] for name in pipes}
    for number in range(ROUNDS):
        for name in list(pipes)[:: -1 if number % 2 else 1]:
            time.sleep(PAUSE)
            pipes[name].send(True)
            seconds[name].append(pipes[name].recv())
    for pipe in pipes.values():
        pipe.send(False)
    return first, seconds, {name: pipe.recv() for name, pipe in pipes.items()}


def main(requested):
    peers = ["sklearn", "learnergy", "rbms", "torch", "jax", "torch_bfloat16"]
    ratios, details = {}, []
    for title, work in ROWS.items():
        if requested and not any(pattern in title for pattern in requested):
            continue
        print(title, file=sys.stderr)
        first, seconds, metadata = run_benchmark(work)
        median = {name: statistics.median(times) for name, times in seconds.items()}
        speedups = {peer: median[peer] / median["dbnrun"] for peer in work.peers}
        speedups["fastest float32"] = min(v for k, v in speedups.items() if k != "torch_bfloat16")
        for peer in filter(speedups.__contains__, TORCH_PEERS):
            speedups[f"{peer} ÷ backend=torch"] = median[peer] / median[f"dbnrun_{peer}"]
        ratios[title] = {"ours ÷ products": median["dbnrun"] / median["products"]} | speedups
        for name, times in seconds.items():
            warm_up = f"{max(0, first[name] - median[name]):.2f}"
            details.append([title * (name == "dbnrun"), name, format_timings(times), warm_up])
            details[-1] += metadata[name]
    columns = ["ours ÷ products", *peers, "fastest float32"]
    columns += [f"{peer} ÷ backend=torch" for peer in TORCH_PEERS]
    actual = {name: [row[name] for row in ratios.values() if name in row] for name in columns}
    ratios["geometric mean"] = {
        n: statistics.geometric_mean(values) for n, values in actual.items() if values
    }
    rows = [
        [t, *(f"{row[n]:.2f}" if n in row else "" for n in columns)] for t, row in ratios.items()
    ]
    detail = [
        "work",
        "contender",
        "seconds: median (range)",
        "first run's extra",
        "quality",
        "peak MB",
    ]
    tables = {"Peers' time over ours": (["work", *columns], rows), "Detail": (detail, details)}
    write_report("training", tables)


if __name__ == "__main__":
    main(sys.argv[1:])
