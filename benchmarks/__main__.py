"""Measure the rows, add each result to benchmarks.json, and render the page from that file."""

import argparse
import datetime
import json
import multiprocessing
import os
import platform
import re
import subprocess
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path

import psutil

from benchmarks import plots, tables
from benchmarks.inputs import Missing
from benchmarks.rows import ROWS, Trial, measure
from benchmarks.runs import ROOT

SEEDS = (101, 102, 103)
PAGE = ROOT / "docs" / "benchmarks.md"
QUICK_FOLDER = ROOT / "build" / "benchmarks"


def _arguments():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description=__doc__, epilog=f"Rows: {', '.join(ROWS)}."
    )
    rows = {"nargs": "+", "choices": ROWS, "metavar": "ROW"}
    parser.add_argument("--only", **rows, default=ROWS, help="measure these rows")
    parser.add_argument("--skip", **rows, default=(), help="leave these rows out")
    parser.add_argument("--seeds", nargs="+", type=int, metavar="N", help=f"default: {SEEDS}")
    parser.add_argument("--every-seed", action="store_true", help="for the one-off rows too")
    parser.add_argument("--render", action="store_true", help="measure nothing")
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "--quick", action="store_true", help="small inputs and one seed, into build/benchmarks"
    )
    where.add_argument(
        "--folder",
        type=Path,
        default=PAGE.parent,
        help="for results, page and plots; default: docs",
    )
    args = parser.parse_args()
    if args.seeds and min(args.seeds) < 0:
        parser.error(f"argument --seeds: {min(args.seeds)} is below 0")
    return args


def _setting():
    """Say where and when a result is measured."""
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = len(os.sched_getaffinity(0))
    git = subprocess.run(
        ["git", "rev-parse", "--short", "HEAD"], cwd=ROOT, capture_output=True, text=True
    )
    return {
        "machine": f"{cores} cores of {model[1] if model else platform.machine()}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}, "
        f"Python {platform.python_version()}, OR-Tools {version('ortools')}",
        "cores": cores,
        "day": datetime.date.today().isoformat(),
        "commit": git.stdout.strip() or f"version {version('kubeplace')}",
    }


def _read(path):
    return json.loads(path.read_bytes()) if path.exists() else {}


def _save(path, name, seed, figures):
    results = _read(path)
    runs = results.get(name, {}) | {str(seed): figures}
    results[name] = {seed: runs[seed] for seed in sorted(runs, key=int)}
    draft = path.with_suffix(".tmp")
    lines = [f"{json.dumps(row)}: {json.dumps(results[row])}" for row in sorted(results)]
    draft.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    draft.replace(path)


def _measure(name, trial, path):
    """Return False if the row crashed. A new process keeps its heap from slowing the next row."""
    print(f"{name}, seed {trial.seed}: ", end="", file=sys.stderr, flush=True)
    started, setting = time.perf_counter(), _setting()
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            figures = pool.submit(measure, name, trial).result()
    except Missing as reason:
        print(f"skipped, as {reason}", file=sys.stderr)
        return True
    except Exception:
        traceback.print_exc()
        return False
    took = round(time.perf_counter() - started, 1)
    _save(path, name, trial.seed, figures | setting | {"row_seconds": took})
    print(f"took {took:.0f} s", file=sys.stderr)
    return True


def _render(path, shown):
    results, folder = _read(path), path.parent
    texts = tables.sections(results) | plots.draw(results, folder)
    (folder / PAGE.name).write_text(tables.fill(PAGE.read_text("utf-8"), texts), "utf-8")
    for text in tables.sections({row: results[row] for row in shown if row in results}).values():
        if text != tables.NOTHING:
            print(text, end="\n\n")
    print(f"wrote {folder / PAGE.name}", file=sys.stderr)


def main():
    args = _arguments()
    seeds = list(dict.fromkeys(args.seeds or SEEDS[: 1 if args.quick else None]))
    names = [name for name in dict.fromkeys(args.only) if name not in args.skip]
    path = (QUICK_FOLDER if args.quick else args.folder) / "benchmarks.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    # Seed by seed, so that a run that is cut short has every row.
    due = [
        (name, Trial(own, args.quick))
        for seed in ([] if args.render else seeds)
        for name in names
        if seed == seeds[0] or not (ROWS[name].seeds or (ROWS[name].once and not args.every_seed))
        for own in ROWS[name].seeds or (seed,)
    ]
    try:
        crashed = [name for name, trial in due if not _measure(name, trial, path)]
    finally:
        _render(path, names)
    return f"crashed: {', '.join(dict.fromkeys(crashed))}" if crashed else 0


if __name__ == "__main__":
    sys.exit(main())
