"""Tags the result of a layer with little work, when its inputs have nothing to report. That is most operations."""

from types import FrameType
from typing import Any

import torch
from torch import Tensor

from gradclinic.diagnosis import sites, torch_api
from gradclinic.diagnosis.record import ops
from gradclinic.diagnosis.record.tags import PLAIN, Tag
from gradclinic.diagnosis.trace.tracer import Tracer

NAMES = ops.LAYERS | ops.FACTORIES | {"item"}
FULL_PASSES = 2  # the first steps are followed in full, to learn the parameters and the layers' own lines
_SIMPLE = (int, float, bool, str, type(None), torch.dtype, torch.device)


def tag_for(tracer: Tracer, name: str, args: Any, kwargs: dict[str, Any], frame: FrameType) -> Tag | None:
    """The tag that the result will have, or None if the operation needs the full path."""
    run = tracer.run
    if run.passes < FULL_PASSES or tracer.backward.will_measure or not torch.is_grad_enabled():
        return None
    if name != "item" and tracer.events.watching(name):
        return None
    if name in ops.FACTORIES:
        return None if "out" in kwargs else PLAIN
    tagger, live, has_watched = run.tagger, 0, False
    for value in (*args, *kwargs.values()) if kwargs else args:
        if isinstance(value, Tensor):
            node: Any = value.grad_fn
            if node is not None:
                tag = node.metadata.get(tagger.key)
            elif value.requires_grad:
                leaf = run.leaves.by_tensor.get(value)
                tag = leaf and leaf.tag
            else:
                tag = tagger.table.get(value if torch_api.base(value) is None else None)
            if name == "item":  # a loss, for the log
                return PLAIN if tag and tag.is_spent else None
            if tag is None or tag.trails or tag.marks or tag.notes:
                return None
            live |= tag.live
            has_watched |= tag.has_watched
        elif type(value) not in _SIMPLE and not (type(value) is tuple and all(type(x) is int for x in value)):
            return None
    if not live or kwargs.get("inplace"):
        return None
    tag = Tag(live, {}, sites.locate(frame)[0], name, run.passes)
    tag.has_watched = has_watched
    return tag


def keep(tracer: Tracer, tag: Tag, result: Any, args: Any, kwargs: dict[str, Any], frame: FrameType) -> None:
    """Gives the result its tag. One that is not as expected takes the full path after all."""
    if tag is PLAIN:
        if isinstance(result, Tensor) and not result.requires_grad:
            tracer.run.tagger.table.put(result, PLAIN)
    elif (node := getattr(result, "grad_fn", None)) is not None:
        node.metadata.setdefault(tracer.run.tagger.key, tag)  # dropout may return its input
    else:
        tracer.after_operation(tracer.before_operation(tag.op, args, kwargs, frame), result)
