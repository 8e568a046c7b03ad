"""Pretrained tokenizers and weights, and prompt templates."""

from pathlib import Path

from pidlr.config import Config
from pidlr.errors import UserError
from pidlr.llm.hub import list_local_files
from pidlr.pipeline.artifact import Scope
from pidlr.pipeline.plan import PlanBuilder
from pidlr.pipeline.spec import ArtifactRef, ExternalFile
from pidlr.pipeline.stages._pretrained import PretrainedSpec
from pidlr.pipeline.stages.tokenizer import TokenizerSpec
from pidlr.pipeline.stages.weights import WeightsSpec
from pidlr.runtime.files import RESOURCE_ROOT

TEMPLATE_DIRECTORY = RESOURCE_ROOT / "resources" / "prompts"


def _plan_pretrained(
    plan: PlanBuilder,
    spec_class: type[PretrainedSpec],
    name: str,
    revision: str,
    config_key: str,
    seed: int,
) -> ArtifactRef:
    """`name` is the value of the setting `config_key`: a directory, or a name on the Hub."""
    directory = Path(name).expanduser()
    if directory.is_dir():
        paths = list_local_files(directory, spec_class.part, config_key)
        spec = spec_class(
            files={path.name: plan.track_file(path) for path in paths},
            name_or_path=str(directory.absolute()),
            config_key=config_key,
        )
    else:
        spec = spec_class(
            backbone=name, revision=revision, files={}, name_or_path=name, config_key=config_key
        )
        if spec_class is WeightsSpec:
            tokenizer = _plan_pretrained(plan, TokenizerSpec, name, revision, config_key, seed)
            spec = spec.model_copy(update={"tokenizer": tokenizer})
    return plan.add(spec, Scope(seed=seed))


def plan_tokenizer(plan: PlanBuilder, config: Config) -> ArtifactRef:
    """Add the tokenizer of the backbone in `config` to `plan`."""
    llm = config.llm
    return _plan_pretrained(
        plan, TokenizerSpec, llm.backbone, llm.revision, "llm.backbone", config.seed
    )


def plan_weights(plan: PlanBuilder, config: Config) -> ArtifactRef:
    """Add the weights of the backbone in `config` to `plan`."""
    llm = config.llm
    return _plan_pretrained(
        plan, WeightsSpec, llm.backbone, llm.revision, "llm.backbone", config.seed
    )


def plan_profile_encoder(
    plan: PlanBuilder, config: Config, spec_class: type[PretrainedSpec]
) -> ArtifactRef:
    """Add to `plan` the part `spec_class` of the sentence encoder in `config.profiles`."""
    profiles = config.profiles
    return _plan_pretrained(
        plan, spec_class, profiles.encoder, profiles.revision, "profiles.encoder", config.seed
    )


def plan_item_encoder(
    plan: PlanBuilder, config: Config, spec_class: type[PretrainedSpec]
) -> ArtifactRef:
    """Add to `plan` the part `spec_class` of the sentence encoder in `config.text_encoder`."""
    encoder = config.text_encoder
    assert encoder.model, "text_encoder.model is null"
    return _plan_pretrained(
        plan, spec_class, encoder.model, encoder.revision, "text_encoder.model", config.seed
    )


def track_template(
    plan: PlanBuilder, path: Path | None, default_name: str, config_key: str
) -> ExternalFile:
    """Have `plan` track `path`, the value of `config_key`, or else the shipped `default_name`.

    A `path` that is the name of a shipped template, without directory or suffix, stands for it.
    """
    path = path or TEMPLATE_DIRECTORY / default_name
    shipped = {Path(template.stem): template for template in TEMPLATE_DIRECTORY.glob("*.jinja")}
    path = shipped.get(path, path)
    if not path.is_file():
        raise UserError(f"{config_key}: there is no file {path.absolute()}")
    return plan.track_file(path)
