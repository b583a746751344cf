"""Times hoi_jax, each case in a separate process. Run it as `python -m benchmarks`, on an idle machine."""

import argparse
import importlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from resource import RUSAGE_SELF, getrusage, struct_rusage
from typing import Any

from tabulate import tabulate

from benchmarks.case import Command, Directories, Timing
from hoi_jax.cli.allocator import tune_allocator

_COLUMNS = {
    "seconds": "{:.3g}",
    "peak_gb": "{:.2f}",
    "share_of_matmul": "{:.0%}",
    "times_peer": "{:.1f}x",
    "note": "{}",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression: run the cases that match")
    parser.add_argument("--data", type=Path, default=os.environ.get("HOI_JAX_DATA"), help="default: $HOI_JAX_DATA")
    parser.add_argument(
        "--peers", type=Path, metavar="FILE", help="JSON: other code's seconds on this machine, by case"
    )
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    os.environ.setdefault("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1")  # as the launch scripts do
    peers = json.loads(args.peers.read_text()) if args.peers else {}
    names = [
        name for name in _call_in_child_process(_list_case_names) if name == "matmul" or re.search(args.pattern, name)
    ]
    results: dict[str, dict[str, Any]] = {}
    with tempfile.TemporaryDirectory() as temporary_directory:
        directories = Directories(Path(temporary_directory), args.data)
        for name in names:
            results[name] = _measure_case(name, directories)
            print(name, results[name], file=sys.stderr)  # A later case may fail.
    for name, result in results.items():
        if result["seconds"] and result["flop"]:
            result["share_of_matmul"] = _compute_flop_rate(result) / _compute_flop_rate(results["matmul"])
        if result["seconds"] and name in peers:
            result["times_peer"] = peers[name] / result["seconds"]
    rows = [
        [name, *(template.format(result[key]) if result.get(key) else "" for key, template in _COLUMNS.items())]
        for name, result in results.items()
    ]
    print(json.dumps(results, indent=1) if args.json else tabulate(rows, ["case", *_COLUMNS], disable_numparse=True))


def _measure_case(name: str, directories: Directories) -> dict[str, Any]:
    result, peak = _call_in_child_process(_run_case, name, directories)
    if result is None:
        return {"seconds": None, "note": "skipped: it needs --data"}
    if isinstance(result, Command):
        result, peak = _run_command(result, directories.temporary / f"cache-{name}")
    return result._asdict() | {"peak_gb": peak}


def _call_in_child_process(function: Any, *arguments: Any) -> Any:
    """A child's peak memory counts from its parent's, so this process imports and holds nothing large."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _list_case_names() -> list[str]:
    return list(importlib.import_module("benchmarks.cases").CASES)


def _run_case(name: str, directories: Directories) -> tuple[Timing | Command | None, float]:
    from benchmarks.cases import CASES, CASES_WITHOUT_DATA

    if directories.data is None and name not in CASES_WITHOUT_DATA:
        return None, 0
    tune_allocator()  # as the commands do
    return CASES[name](directories), _get_peak_gigabytes(getrusage(RUSAGE_SELF))


def _run_command(command: Command, cache: Path) -> tuple[Timing, float]:
    """Runs a command whose compilation cache starts empty."""
    seconds, environment = [], os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache)}
    for _ in range(command.runs):
        if command.output_directory:
            shutil.rmtree(command.output_directory, ignore_errors=True)
        with tempfile.TemporaryFile("w+") as log:
            start_time = time.perf_counter()
            arguments = [sys.executable, "-m", "hoi_jax", *map(str, command.arguments)]
            with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=log, env=environment) as process:
                _, status, usage = os.wait4(process.pid, 0)
            seconds.append(time.perf_counter() - start_time)
            log.seek(0)
            log_text = log.read()
        if status:
            sys.exit(log_text)
    notes = [f"first run {seconds[0]:.3g} s"] * (command.runs > 1)
    notes += [f"{share} waiting for input" for share in re.findall(r"(\d+%).*waiting", log_text)[-1:]]
    return Timing(seconds[-1], note="; ".join(notes)), _get_peak_gigabytes(usage)


def _get_peak_gigabytes(usage: struct_rusage) -> float:
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def _compute_flop_rate(result: dict[str, Any]) -> float:
    return result["flop"] / result["seconds"]
