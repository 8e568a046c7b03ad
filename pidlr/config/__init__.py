"""The typed configuration. `config/config.yaml` holds the values that have no default here.

`docs/reference.py` makes the reference from these classes and the line under each field.
"""

from pidlr.config.compute import Cluster, Compute
from pidlr.config.evaluation import CANDIDATE_COUNTS, Evaluation, Experiment, Protocol, Task
from pidlr.config.llm import (
    FinetuningConfig,
    Llm,
    Lora,
    Numerics,
    ProfileGeneration,
    Profiles,
    RerankerConfig,
    TokenBudget,
    TokenLimits,
)
from pidlr.config.root import Config, Export
from pidlr.config.sources import (
    BenchmarkSource,
    DirectorySource,
    Download,
    Filters,
    KgatSource,
    KgglmSource,
    PublishedResult,
    RecboleSource,
    Sample,
    Source,
    TableLayout,
    TablesSource,
)
from pidlr.config.training import Hints, HintTraining, Selection, Training

__all__ = [
    "CANDIDATE_COUNTS",
    "BenchmarkSource",
    "Cluster",
    "Compute",
    "Config",
    "DirectorySource",
    "Download",
    "Evaluation",
    "Experiment",
    "Export",
    "Filters",
    "FinetuningConfig",
    "HintTraining",
    "Hints",
    "KgatSource",
    "KgglmSource",
    "Llm",
    "Lora",
    "Numerics",
    "ProfileGeneration",
    "Profiles",
    "Protocol",
    "PublishedResult",
    "RecboleSource",
    "RerankerConfig",
    "Sample",
    "Selection",
    "Source",
    "TableLayout",
    "TablesSource",
    "Task",
    "TokenBudget",
    "TokenLimits",
    "Training",
]
