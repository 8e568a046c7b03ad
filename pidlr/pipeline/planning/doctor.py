"""The checks of `pidlr doctor`."""

from pidlr.config import Config
from pidlr.pipeline.plan import PlanBuilder
from pidlr.pipeline.planning.budgets import get_num_layers
from pidlr.pipeline.planning.tasks import get_task_value
from pidlr.pipeline.stages.doctor import DoctorSpec

# The length that is assumed without `llm.max_prompt_tokens`: the paper's mean list-wise prompt.
DEFAULT_PROMPT_TOKENS = 4000


def build_doctor_spec(config: Config) -> DoctorSpec:
    """Return the spec that checks the backbone of `config` with its longest prompts."""
    llm = config.llm
    limits = [get_task_value(llm.max_prompt_tokens, task) for task in config.tasks]
    return DoctorSpec(
        backbone=llm.backbone,
        revision=llm.revision,
        num_layers=get_num_layers(config),
        numerics=llm,
        max_length=max(limit or DEFAULT_PROMPT_TOKENS for limit in limits),
    )


def plan_doctor(plan: PlanBuilder, config: Config) -> None:
    """Add `results/doctor.json` of `config` to `plan`."""
    plan.add_named_result("doctor", build_doctor_spec(config))
