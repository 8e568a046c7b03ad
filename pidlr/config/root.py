"""The top-level config, which holds every section."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    Field,
    PositiveInt,
)

from pidlr.config.compute import Cluster, Compute
from pidlr.config.evaluation import Evaluation, Experiment, Protocol, Task
from pidlr.config.llm import Llm, Profiles, RerankerConfig
from pidlr.config.search import TunedModel
from pidlr.config.settings import (
    Name,
    Seed,
    Settings,
    UserPath,
)
from pidlr.config.sources import Source
from pidlr.config.text_encoder import TextEncoderConfig
from pidlr.config.training import Hints

ClassSource = Annotated[str, Field(pattern=r"^.+\.py:\w+$")]


def _drop_duplicates(values: list[Any]) -> list[Any]:
    return list(dict.fromkeys(values))


class Export(Settings):
    """The recommender of the first of `datasets`."""

    export: bool = False
    """Whether a run without targets builds the recommender and the report too."""
    top: PositiveInt = 10
    """Number of items for each user in `recommendations.parquet`."""
    reranked: Annotated[int, Field(ge=1, le=200)] = 10
    """Minimum number of the evidence model's best items that the LLM reranks."""


class CustomLlmMethod(Settings):
    """A generative model whose prompts have the phrases of a user's class."""

    source: ClassSource
    """The `file.py:Class` that extends `LlmMethod`."""
    template: UserPath | None = None
    """Prompt template of this method. By default, `llm.template`."""


class Config(Settings):
    """The validated config of a run."""

    seed: Seed
    """Random seed of training: initial weights, batch order, dropout, the collaborator bank."""
    data_seed: Seed
    """Random seed of the data: the sample, ties in time, instances and their negatives."""
    datasets: Annotated[list[Name], Field(min_length=1), AfterValidator(_drop_duplicates)]
    """The data sets to run, by their names in `sources`."""
    sources: dict[Name, Source]
    """Each data set's name with its `sources.NAME` keys."""
    downloads: UserPath = Path("resources/downloads")
    """Directory in which downloaded sources are cached."""
    history_length: PositiveInt = 10
    """Number of items in an instance's history."""
    tasks: Annotated[list[Task], Field(min_length=1), AfterValidator(_drop_duplicates)]
    """The tasks to run: `pairwise` has 2 candidates, and `listwise` 20."""
    models: Annotated[list[Name], Field(min_length=1), AfterValidator(_drop_duplicates)]
    """The models of Table 2."""
    custom_models: dict[Name, ClassSource] = {}
    """Each custom model's name with its `file.py:Class`."""
    llm_methods: dict[Name, CustomLlmMethod] = {}
    """Each custom LLM method's name with its `llm_methods.NAME` keys."""
    model_settings: dict[Name, dict[str, Any]] = {}
    """Each model's name with its hyperparameters, the `model_settings.NAME` keys."""
    tuned: dict[Name, dict[Name, TunedModel]] = {}
    """Each data set's models with their best settings, as `results/tuned.yaml` has them."""
    custom_metrics: dict[Name, Annotated[str, Field(pattern=r"^.+\.py:\w+$")]] = {}
    """Each custom metric's name with its `file.py:function`."""
    hints: Hints
    llm: Llm
    profiles: Profiles
    text_encoder: TextEncoderConfig = TextEncoderConfig()
    plus: RerankerConfig = RerankerConfig()
    protocol: Protocol = Protocol()
    evaluation: Evaluation = Evaluation()
    experiments: dict[Name, Experiment] = {}
    """Each experiment's name with its `experiments.NAME` keys."""
    recommender: Export = Export()
    compute: Compute = Compute()
    cluster: Cluster = Cluster()
