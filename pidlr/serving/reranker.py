"""The LLM of PIDLR+, which rescores the evidence model's top items."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa

from pidlr.config import Compute, Numerics
from pidlr.llm.backbone import load_backbone
from pidlr.llm.chat import ChatTokenizer
from pidlr.llm.engine import Engine
from pidlr.llm.hub import fetch_pretrained
from pidlr.llm.ranking import BranchedPrompt, YesNoScorer
from pidlr.prompts.branches import BranchRenderer
from pidlr.prompts.template import BranchTemplate
from pidlr.serving.export_format import TEMPLATE_FILE


class Reranker:
    """The adapter and template among an export's `files`, on the backbone that `settings` names.

    `settings` is the `reranker` entry of the export's manifest.
    """

    def __init__(self, files: Mapping[str, bytes], settings: dict[str, Any]) -> None:
        source = (settings["backbone"], settings["revision"])
        self.hints = settings["hints"]
        self.tokenizer = ChatTokenizer.load(fetch_pretrained(*source, "tokenizer", "backbone"))
        weights_directory = fetch_pretrained(*source, "weights", "backbone")
        numerics = Numerics(**settings["numerics"])
        num_layers = settings.get("num_layers")  # an export without this key has all layers
        backbone = load_backbone(weights_directory, numerics, Compute(), 1, num_layers)
        self.micro_batch_tokens = backbone.micro_batch_tokens
        self.engine = Engine(backbone.model, use_int8=backbone.use_int8)
        with TemporaryDirectory() as directory:
            for name, content in files.items():
                if name == TEMPLATE_FILE or name.startswith("adapter_"):
                    Path(directory, name).write_bytes(content)
            self.template = BranchTemplate(Path(directory, TEMPLATE_FILE))
            self.engine.load_adapter(Path(directory))

    def compute_scores(
        self, instances: pa.Table, reasons: pa.Table, labels: np.ndarray, phrases: np.ndarray
    ) -> np.ndarray:
        """Return the LLM's scores [instances, candidates] for all candidates of `instances`.

        The prompts show `reasons` as hints, with `labels` for items and `phrases` for attributes.
        """
        renderer = BranchRenderer(labels, phrases, self.template, self.tokenizer, self.hints)
        positions = np.tile(np.arange(len(instances["candidates"][0])), (len(instances), 1))
        prompts = BranchedPrompt.list_from_table(renderer.render(instances, reasons, positions))
        scorer = YesNoScorer(self.tokenizer)
        return scorer.compute_scores(self.engine, prompts, self.micro_batch_tokens)
