"""Each rule agrees with the spec of its stage."""

import re
from importlib import import_module
from pkgutil import iter_modules
from typing import get_args, get_type_hints

import pytest

from pidlr.pipeline import stages
from pidlr.pipeline.spec import ArtifactRef, SpecModel
from pidlr.runtime.files import REPOSITORY_ROOT

STAGES = [module.name for module in iter_modules(stages.__path__) if module.name[0] != "_"]
RULES = {
    name: body
    for path in (REPOSITORY_ROOT / "workflow" / "rules").glob("*.smk")
    for name, body in re.findall(
        r"^(?:rule|checkpoint) (\w+):\n((?: .*\n|\n)*)", path.read_text(), re.M
    )
}


def holds_reference(annotation):
    if isinstance(annotation, type) and issubclass(annotation, SpecModel):
        return any(holds_reference(field.annotation) for field in annotation.model_fields.values())
    return annotation is ArtifactRef or any(map(holds_reference, get_args(annotation)))


def get_directive(stage, name):
    return re.search(rf"^    {name}:\n((?:        .*\n)+)", RULES[stage], re.MULTILINE)[1]


def get_spec_class(stage):
    return get_type_hints(import_module(f"pidlr.pipeline.stages.{stage}").run)["spec"]


def test_every_stage_has_a_rule_with_a_docstring():
    assert sorted(RULES) == STAGES
    assert [name for name, body in RULES.items() if not body.startswith('    """')] == []


@pytest.mark.parametrize("stage", STAGES)
def test_rule_names_every_input_of_its_spec(stage):
    fields = get_spec_class(stage).model_fields
    expected = {name for name, field in fields.items() if holds_reference(field.annotation)}
    if stage == "hint_model":
        expected.remove("text_embeddings")  # only `fit` sets it
    inputs = get_directive(stage, "input")
    declared = set(re.findall(r'(\w+)=(?:upstream\("\1"|get_)', inputs))
    assert declared == expected
    # Some input function must consult the records, or a stale job would not run.
    assert declared or "no_upstream" in inputs


@pytest.mark.parametrize("stage", STAGES)
def test_rule_lists_the_outputs_of_its_spec_and_runs_its_stage(stage):
    outputs = get_spec_class(stage).outputs
    paths = re.findall(r'"(results/.*?)"', get_directive(stage, "output"))
    if "{key}" in paths[0]:
        directory = f"results/artifacts/{stage}/{{key}}"
        assert paths == [f"{directory}/{name}" for name in [*outputs, "settings.json"]]
        artifact = f"{stage}/{{wildcards.key}}"
    else:
        assert paths == [f"results/{name}" for name in outputs]
        artifact = outputs[0].partition(".")[0].replace("{name}", "{wildcards.name:q}")
    assert f"-m pidlr.pipeline {artifact} " in get_directive(stage, "shell")


def test_rules_that_run_the_llm_request_a_gpu_and_see_it():
    expected = {"adapter", "answers", "verdicts", "profiles", "title_vectors", "top_items"}
    expected.add("doctor")
    expected |= {"fit", "retrain"}  # with compute.gpu_baselines
    assert {name for name in RULES if " gpu=" in get_directive(name, "resources")} == expected
    visible = {name for name in RULES if "--gpu" in get_directive(name, "shell")}
    assert visible == expected | {"estimate"}
