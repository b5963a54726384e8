"""How long lesson 05's payoff takes to win over half of the points in Pong, beside the reported loss.

    python benchmarks/pong.py [--seeds 0 1 2] [--minutes 10]

It runs the lesson's own cells, with the worked answers, and lets the two trainings take turns as the Train button
does. The times cover both trainings and the start of the emulators, but not the drawing of the curves.
It exits with 1 if the median misses the limit, or if the reported loss does not stay flat.
"""

import argparse
import io
import math
import os
import statistics
import sys
import time
from collections.abc import Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass

from gradclinic.authoring.source import compose
from gradclinic.common import mode
from gradclinic.content import find_lesson
from gradclinic.devices import CPU
from gradclinic.running.cells import new_namespace, run_cell
from gradclinic.widgets.runs import Run, Training

SHARE = "share of the last 200 points won"
FLAT = 0.15  # random moves win a few points in a hundred


@dataclass(frozen=True)
class Result:
    wall: float  # seconds until over half; infinite if that never came
    cpu: float
    updates: int
    best: float
    best_reported: float


def lesson_trainings() -> Mapping[str, Training]:
    os.environ[mode.GRADING] = "benchmark"  # so that race() shows no button
    namespace = new_namespace()
    for cell in compose(find_lesson("05"), worked=True).cells:
        if cell.cell_type == "code" and "help" not in cell.metadata.get("tags", []):
            with redirect_stdout(io.StringIO()):
                run_cell(cell.source, namespace)
    trainings: Mapping[str, Training] = namespace["trainings"]
    return trainings


def measure(trainings: Mapping[str, Training], seed: int, seconds: float) -> Result:
    reported, repaired = runs = [Run(training, CPU, seed, "update") for training in trainings.values()]
    began, began_cpu, share = time.perf_counter(), time.process_time(), 0.0
    while share <= 0.5 and not repaired.finished and time.perf_counter() - began < seconds:
        for run in runs:
            if not run.finished:
                run.advance()
            if run.error:
                sys.exit(f"Training failed: {run.error}")
        share = repaired.history[-1][SHARE]
    times = (time.perf_counter() - began, time.process_time() - began_cpu) if share > 0.5 else (math.inf, math.inf)
    best, best_reported = (max(step[SHARE] for step in run.history) for run in (repaired, reported))
    return Result(*times, len(repaired.history), best, best_reported)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--minutes", type=float, default=10, help="the limit for each seed")
    arguments = parser.parse_args()

    trainings, results = lesson_trainings(), []
    print("Time until over half of the last 200 points are won (inf: not within the limit)")
    print(f"{'seed':>6}{'wall s':>9}{'CPU s':>8}{'updates':>9}{'best share':>12}{'as reported':>13}", flush=True)
    for seed in arguments.seeds:
        result = measure(trainings, seed, 60 * arguments.minutes)
        results.append(result)
        shares = f"{result.best:12.1%}{result.best_reported:13.1%}"
        print(f"{seed:6}{result.wall:9.0f}{result.cpu:8.0f}{result.updates:9}{shares}", flush=True)
    wall, cpu = statistics.median(r.wall for r in results), statistics.median(r.cpu for r in results)
    print(f"{'median':>6}{wall:9.0f}{cpu:8.0f}")
    return 0 if wall <= 60 * arguments.minutes and all(r.best_reported < FLAT for r in results) else 1


if __name__ == "__main__":
    sys.exit(main())
