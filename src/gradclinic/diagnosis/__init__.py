"""Names the line that broke a gradient, in any PyTorch program."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch

from gradclinic.diagnosis.findings.verdict import conclude
from gradclinic.diagnosis.presentation import presentation
from gradclinic.diagnosis.report import Finding, Report
from gradclinic.diagnosis.sites import NOWHERE
from gradclinic.diagnosis.tracing.taps import Taps
from gradclinic.diagnosis.tracing.tracer import Enough, Tracer

__all__ = ["Finding", "Report", "diagnose"]


@contextmanager
def diagnose(steps: int | None = None, *, show: bool = True) -> Iterator[Report]:
    """Watches the training code in its block, and fills in the report when the block ends, also by an error.

    With `steps`, the block is left once an optimizer has taken that many. With `show=False`, nothing is displayed.
    """
    if steps is not None and steps < 1:
        raise ValueError(f"steps must be 1 or more, not {steps}")
    tracer = Tracer(steps)
    report, taps = Report(tracer.tagger), Taps(tracer)
    try:
        with suppress(Enough), taps.connected():
            yield report
        report.is_finished = True
    finally:
        if taps.compiled:
            tracer.unseen["the inside of `torch.compile`"] = NOWHERE
        with torch._C.DisableTorchFunction():
            tracer.finish(sys._getframe())
            report.findings = conclude(tracer)
        report.backward_passes = sum(loss.passes for loss in tracer.passes.losses.values())
        report.steps = tracer.flow.steps
        if show:
            presentation().display(report)
