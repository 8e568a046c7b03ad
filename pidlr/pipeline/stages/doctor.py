"""`doctor.json`: the checks of `pidlr doctor`, on the machine that runs this job."""

from collections.abc import Iterator
from dataclasses import asdict

from pidlr.config import Compute, Numerics
from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import StageSpec
from pidlr.runtime.checks import Check
from pidlr.runtime.progress import logger
lazy from pidlr.llm.diagnosis import check_backbone, check_device, iter_engine_checks


class DoctorSpec(StageSpec):
    """The backbone that must fit, with sequences of `max_length` tokens."""

    outputs = ("doctor.json",)

    backbone: str
    revision: str
    num_layers: int | None
    numerics: Numerics
    max_length: int


def iter_checks(spec: DoctorSpec, compute: Compute) -> Iterator[Check]:
    """Yield each check for `spec` and `compute`. An unusable GPU ends the checks."""
    device_check = check_device()
    yield device_check
    if device_check.status == "ok":
        yield check_backbone(
            spec.backbone, spec.revision, spec.num_layers, spec.numerics, compute, spec.max_length
        )
        yield from iter_engine_checks()


def run(spec: DoctorSpec, job: Job) -> None:
    """Write the checks of `spec` as the output of `job`, which succeeds even if a check fails."""
    checks = []
    for check in iter_checks(spec, job.compute):
        logger.info("%s", check)
        checks.append(asdict(check))
    job.write_json("doctor", {"checks": checks})
