"""The models of Table 2. Classes are named, not imported, so that planning needs no torch."""

from dataclasses import dataclass
from typing import Literal

ModelGroup = Literal["Simple", "Traditional", "LLM-based", "Ours", "Custom"]


@dataclass(frozen=True)
class Scorer:
    """A `Model`, trained once for each data set. `source` is module:class, or file.py:class."""

    title: str
    group: ModelGroup
    source: str
    texts: Literal["titles", "profiles", "items"] | None = None  # the embeddings that it reads


@dataclass(frozen=True)
class HintScorer:
    """The hint model's own score, with no language model."""

    title: str
    group: ModelGroup


@dataclass(frozen=True)
class Generator:
    """The backbone, generating an answer. `source` names its `SoftPromptEmbedding`, if any."""

    title: str
    group: ModelGroup
    prompt_content: Literal["titles", "hints", "slots", "paths", "phrases"]
    finetuned: bool = True
    source: str = ""


@dataclass(frozen=True)
class Ranker:
    """The backbone, scoring branches. With `blended`, the evidence model's score is added."""

    title: str
    group: ModelGroup
    blended: bool = True


MODEL_REGISTRY: dict[str, Scorer | HintScorer | Generator | Ranker] = {
    "popularity": Scorer("Popularity", "Simple", "pidlr.models.popularity:Popularity"),
    "user_frequency": Scorer(
        "User frequency", "Simple", "pidlr.models.user_frequency:UserFrequency"
    ),
    "attribute_knn": Scorer("Attribute kNN", "Simple", "pidlr.models.attribute_knn:AttributeKnn"),
    "ease": Scorer("EASE", "Simple", "pidlr.models.ease:Ease"),
    "gru4rec": Scorer("GRU4Rec", "Traditional", "pidlr.models.gru4rec:Gru4Rec"),
    "caser": Scorer("Caser", "Traditional", "pidlr.models.caser:Caser"),
    "sasrec": Scorer("SASRec", "Traditional", "pidlr.models.sasrec:SasRec"),
    "neumf": Scorer("NeuMF", "Traditional", "pidlr.models.neumf:NeuMf"),
    "lightgcn": Scorer("LightGCN", "Traditional", "pidlr.models.lightgcn:LightGcn"),
    "simplex": Scorer("SimpleX", "Traditional", "pidlr.models.simplex:SimpleX"),
    "kgat": Scorer("KGAT", "Traditional", "pidlr.models.kgat:Kgat"),
    "hgt": Scorer("HGT", "Traditional", "pidlr.models.hgt:Hgt"),
    "kgcl": Scorer("KGCL", "Traditional", "pidlr.models.kgcl:Kgcl"),
    "hint_model": HintScorer("Hint model", "Traditional"),
    "zero_shot": Generator("Zero-shot", "LLM-based", "hints", finetuned=False),
    "morec": Scorer("MoRec", "LLM-based", "pidlr.models.morec:MoRec", "titles"),
    "tallrec": Generator("TALLRec", "LLM-based", "titles"),
    "llara": Generator("LLaRA", "LLM-based", "slots", source="pidlr.models.llara:Projector"),
    "colakg": Scorer("CoLaKG", "LLM-based", "pidlr.models.colakg:CoLaKg", "profiles"),
    "glrec": Generator("GLRec", "LLM-based", "paths", source="pidlr.models.glrec:Selector"),
    "pidlr": Generator("PIDLR", "LLM-based", "hints"),
    "evidence": Scorer("Evidence", "Ours", "pidlr.evidence.model:Evidence", "items"),
    "pidlr_plus": Ranker("PIDLR+", "Ours"),
    "pidlr_plus_llm": Ranker("PIDLR+, LLM alone", "Ours", blended=False),
}
# The classes that compute with SciPy or NumPy, and that `compute.gpu_baselines` leaves on the CPU.
CPU_MODEL_SOURCES = {
    entry.source
    for name, entry in MODEL_REGISTRY.items()
    if isinstance(entry, Scorer) and name in ("popularity", "attribute_knn", "evidence")
}
# Limits on interactions plus triples, for the models whose memory grows with the whole graph.
MAX_EDGES = dict.fromkeys(["kgat", "kgcl", "colakg", "glrec"], 12_000_000)
MAX_EDGES |= {"lightgcn": 30_000_000, "hgt": 8_000_000}
# The models whose improvement over the best of the others Table 2 prints.
PROPOSED_MODELS = ["pidlr", "evidence", "pidlr_plus"]


def get_model_title(model: str) -> str:
    """Return the display name of `model`. A custom model keeps its config name."""
    return MODEL_REGISTRY[model].title if model in MODEL_REGISTRY else model
