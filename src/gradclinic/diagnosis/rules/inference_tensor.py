"""Finds the line that made an inference tensor, when autograd refuses to save it."""

from torch import Tensor

from gradclinic.diagnosis.events import Operation
from gradclinic.diagnosis.record.tags import Mark
from gradclinic.diagnosis.report import Kind
from gradclinic.diagnosis.rule import Rule


class InferenceTensor(Rule):
    kinds = {
        "inference-tensor": Kind(
            "A tensor made under `inference_mode` cannot be saved for backward",
            "Make it outside that mode, clone it, or use `no_grad` instead.",
        ),
    }

    def operation_failed(self, call: Operation, error: Exception) -> None:
        tags = [
            tag for x, tag in zip(call.inputs, call.tags, strict=True) if isinstance(x, Tensor) and x.is_inference()
        ]
        if tags and "inference tensor" in str(error).lower():
            site = tags[0].site.otherwise(call.site)
            evidence = f"A tensor made under inference_mode is used in training at {call.site.seen_from(site)}."
            self.crashed(Mark("inference-tensor", site, evidence, call.live))
