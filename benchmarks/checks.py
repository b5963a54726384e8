"""How long each check takes on its solution, beside one bare run of the same probe on the CPU."""

import statistics
import time
from collections.abc import Callable
from functools import partial

import torch

from gradclinic.checking.catalog import find_exercise, find_probe, split_id
from gradclinic.checking.verdict import judge_answer
from gradclinic.content import all_lessons
from gradclinic.running.cells import definitions


def seconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def main() -> None:
    print("| Exercise | First run, s | Median of 5, s | Bare probe, one case, s |\n|---|---|---|---|")
    medians = []
    for lesson in all_lessons():
        answers = definitions(lesson.solution)
        for exercise in lesson.exercises():
            name = split_id(exercise)[1]
            first, *later = (seconds(partial(judge_answer, exercise, answers[name])) for _ in range(6))
            case = find_exercise(lesson, name).cases()[0]
            bare = seconds(partial(find_probe(lesson, name), answers[name], case, torch.device("cpu")))
            medians.append(statistics.median(later))
            print(f"| {exercise} | {first:.2f} | {medians[-1]:.2f} | {bare:.3f} |")
    print(f"\nMedian {statistics.median(medians):.2f} s (target 0.3), slowest {max(medians):.2f} s (target 5)")


if __name__ == "__main__":
    main()
