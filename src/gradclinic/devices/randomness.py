"""Draws random numbers for the simulated device. As on a GPU, the same seed does not give the CPU's numbers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from gradclinic.devices.placement import PLACE

CpuGenerator = torch.Generator

RANDOM_OPS = frozenset(
    """rand randn randint randperm rand_like randn_like randint_like normal bernoulli multinomial poisson
    binomial uniform_ normal_ bernoulli_ random_ exponential_ cauchy_ log_normal_ geometric_ kaiming_uniform_
    dropout dropout1d dropout2d dropout3d alpha_dropout gumbel_softmax rrelu
    _standard_gamma _sample_dirichlet""".split()  # noqa: SIM905
)


class PlacedGenerator(CpuGenerator):
    device = PLACE


class _GeneratorStandIn(type(CpuGenerator)):  # type: ignore[misc]
    def __call__(cls, device: Any = "cpu") -> CpuGenerator:
        return PlacedGenerator() if torch.device(device) == PLACE else CpuGenerator(device)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, CpuGenerator)


class Generator(CpuGenerator, metaclass=_GeneratorStandIn):
    """Stands in for torch.Generator, which would drop the index of "cpu:1"."""


def require_matching(generator: CpuGenerator | None, placed: bool) -> None:
    if generator is not None and isinstance(generator, PlacedGenerator) != placed:
        wanted = PLACE if placed else "cpu"
        raise RuntimeError(f"Expected a '{wanted}' device type for generator but found '{generator.device}'")


@contextmanager
def own_stream(generator: CpuGenerator | None) -> Iterator[None]:
    """Seeds each draw from the generator, so that whatever saves or seeds that generator covers it too."""
    generator = generator or torch.default_generator
    seed = int(torch.randint(2**62, (), generator=generator))
    state = generator.get_state()
    generator.manual_seed(seed)
    try:
        yield
    finally:
        generator.set_state(state)
