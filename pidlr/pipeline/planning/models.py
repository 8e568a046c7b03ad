"""The models that a config names: their registry entries, hyperparameters and code."""

from pathlib import Path

from pidlr.artifacts.keys import hash_value
from pidlr.config import Config
from pidlr.config.key_settings import JsonObject, dump_key_settings
from pidlr.config.settings import require_known, validate_settings
from pidlr.errors import UserError
from pidlr.models.loading import load_model_class
from pidlr.models.registry import MAX_EDGES, MODEL_REGISTRY, Generator, HintScorer, Ranker, Scorer
from pidlr.pipeline.plan import PlanBuilder
from pidlr.pipeline.spec import ExternalFile
from pidlr.pipeline.stages._edge_limit import EdgeLimit

HINT_MODEL_SOURCES = {
    "mlp": "pidlr.hints.model:HintModel",
    "overlap": "pidlr.hints.overlap:OverlapHintModel",
}
# The name of a `file.py:Class` in `hints.selector`, in `model_settings` and in `artifacts.csv`.
CUSTOM_SELECTOR = "hint_selector"


def get_custom_sources(config: Config) -> dict[str, str]:
    """Return the `file.py:Class` of each custom model, LLM method and hint selector in `config`."""
    sources = config.custom_models | {
        name: method.source for name, method in config.llm_methods.items()
    }
    if ":" in config.hints.selector:
        sources[CUSTOM_SELECTOR] = config.hints.selector
    return sources


def _get_custom_path(config: Config, model: str) -> Path:
    return Path(get_custom_sources(config)[model].rpartition(":")[0]).expanduser().absolute()


def get_model_entry(config: Config, model: str) -> Scorer | HintScorer | Generator | Ranker:
    """Return the registry's entry for `model`, or one for its class in `config.custom_models`."""
    if model not in get_custom_sources(config):
        return MODEL_REGISTRY[model]
    if model in config.llm_methods:
        return Generator(model, "Custom", "phrases")
    return Scorer(model, "Custom", get_model_source(config, model))


def get_model_source(config: Config, model: str) -> str:
    """Return the class that `config.model_settings` configures for `model`, or "" if none."""
    if source := get_custom_sources(config).get(model):
        return f"{_get_custom_path(config, model)}:{source.rpartition(':')[2]}"
    entry = MODEL_REGISTRY[model]
    return entry.source if isinstance(entry, Scorer | Generator) else ""


def track_custom_code(plan: PlanBuilder, config: Config, model: str) -> ExternalFile | None:
    """Return the file of `model`, tracked by `plan`, if it is one of `config.custom_models`."""
    if model not in get_custom_sources(config):
        return None
    return plan.track_code(_get_custom_path(config, model))


def list_model_modules(plan: PlanBuilder, config: Config, model: str) -> list[str]:
    """Return the module of `model` in `config`, or what `plan` finds a custom file to import."""
    if code := track_custom_code(plan, config, model):
        return plan.list_code_imports(code)
    is_hint_model = isinstance(MODEL_REGISTRY[model], HintScorer)
    source = (
        HINT_MODEL_SOURCES[config.hints.objective]
        if is_hint_model
        else get_model_source(config, model)
    )
    return [source.partition(":")[0]] if source else []


def resolve_hyperparameters(plan: PlanBuilder, config: Config, model: str) -> JsonObject:
    """Validate `config.model_settings` for `model`, and return them with their defaults.

    Importing the model's class imports torch, so `plan` caches the result until the code changes.
    """
    source = get_model_source(config, model)
    overrides = config.model_settings.get(model, {})
    custom_code = track_custom_code(plan, config, model)
    stamp = [
        plan.fingerprints.hash_code(tuple(list_model_modules(plan, config, model))),
        plan.fingerprints.hash_config_package(),
        custom_code and custom_code.fingerprint,
    ]

    def validate_overrides() -> JsonObject:
        settings_class = load_model_class(source).Config
        settings = validate_settings(settings_class, overrides, "model_settings", model)
        return dump_key_settings(settings)

    name = f"hyperparameters {source} {hash_value(overrides)}"
    return plan.fingerprints.get_or_compute(name, stamp, validate_overrides)


def list_retrained_models(config: Config) -> list[str]:
    """Return the models that `config` trains on the validation targets too, and scores on test."""
    evaluation = config.evaluation
    names = evaluation.train_on_validation if evaluation.split == "test" else []
    return [model for model in config.models if model in names]


def get_edge_limit(model: str) -> EdgeLimit | None:
    """Return the limit of `model`, if its memory grows with the whole graph."""
    return EdgeLimit(model=model, max_edges=MAX_EDGES[model]) if model in MAX_EDGES else None


def validate_names(plan: PlanBuilder, config: Config) -> None:
    """Raise `UserError` for a bad data set, model or model setting in `config`. `plan` caches."""
    for model in get_custom_sources(config):
        keys = [
            f"{section}.{model}"
            for section in ("custom_models", "llm_methods")
            if model in getattr(config, section)
        ]
        key, *other_keys = keys or ["hints.selector"]
        if model in MODEL_REGISTRY:
            raise UserError(f"{key}: a shipped model has that name")
        if other_keys:
            raise UserError(f"{key}: {other_keys[0]} has the same name")
        if not (path := _get_custom_path(config, model)).is_file():
            raise UserError(f"{key}: there is no file {path}")
    for dataset in config.datasets:
        advice = "Add it to `sources`. For the paper's data, give config/paper.yaml first."
        require_known("datasets", dataset, list(config.sources), advice)
    known_models = [*MODEL_REGISTRY, *get_custom_sources(config)]
    for model in config.models:
        require_known("models", model, known_models)
    scorers = [
        model for model in known_models if isinstance(get_model_entry(config, model), Scorer)
    ]
    scorers.remove("evidence")  # it already fits its weights on the validation targets
    for model in config.evaluation.train_on_validation:
        require_known("evaluation.train_on_validation", model, scorers)
    configurable_models = [model for model in known_models if get_model_source(config, model)]
    for model in config.model_settings:
        require_known("model_settings", model, configurable_models)
        resolve_hyperparameters(plan, config, model)
