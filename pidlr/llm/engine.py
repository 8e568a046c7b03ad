"""A causal language model that runs on packed sequences, with or without a LoRA adapter."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from peft.utils import get_peft_model_state_dict, set_peft_model_state_dict
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from pidlr.config import Lora
from pidlr.errors import UserError
from pidlr.llm import architectures, attention
from pidlr.llm.fused_layers import FusedRmsNorm
from pidlr.llm.packing import NO_CONTEXT, Pack
from pidlr.llm.projections import fuse_projections
from pidlr.llm.soft_prompts import SoftPromptEmbedding
from pidlr.runtime.files import atomic_write, to_json, write_text

WEIGHTS_FILE = "adapter_model.safetensors"
CONFIG_FILE = "adapter_config.json"
VECTORS_FILE = "vectors.safetensors"


class Engine(nn.Module):
    """Runs the Transformers model `backbone` on packs, and modifies it in place to do so.

    A pack with a sequence above `max_packed_length` is run by stock attention instead, one
    sequence at a time. `vectors` embeds the negative ids of a pack, and is trained and saved with
    the adapter. `use_int8` quantizes the projections. Add or load an adapter before the first
    forward pass.
    """

    def __init__(
        self, backbone: Any, vectors: SoftPromptEmbedding | None = None, use_int8: bool = False
    ) -> None:
        super().__init__()
        self.text_config = backbone.config.get_text_config()
        self.max_packed_length = architectures.get_max_packed_length(backbone.config)
        self._stock_attention = self.text_config._attn_implementation
        for name, module in list(backbone.named_modules()):
            if type(module).__name__ in FusedRmsNorm.REPLACED_CLASSES:
                backbone.set_submodule(name, FusedRmsNorm(module.weight, module.variance_epsilon))
        self.device = backbone.device
        self.model = backbone.requires_grad_(False)
        self.vectors = vectors.to(self.device) if vectors is not None else None
        self.use_int8 = use_int8
        self._is_training_adapter = False
        self._is_prepared = False
        self._logit_rows: Tensor | None = None  # None in an unpacked forward pass
        self._token_count = 0
        self._output_token_ids: list[int] | None = None
        self.eval()

    def _prepare_layers(self) -> None:
        """Apply the optimizations that must follow PEFT's changes to the layers."""
        if layers := getattr(self.model.get_decoder(), "layers", None):
            fuse_projections(layers, self.use_int8, self._is_training_adapter)
            if self.max_packed_length:
                self._restrict_last_layer(layers[-1])
        head = self.model.get_output_embeddings()
        head.forward = partial(self._compute_head, head)
        self._is_prepared = True

    def _restrict_last_layer(self, layer: nn.Module) -> None:
        """Run the last layer's query projection, output projection and MLP only on logit rows."""

        def gather_rows(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
            return inputs[0] if self._logit_rows is None else inputs[0][:, self._logit_rows]

        def scatter_rows(_: nn.Module, __: tuple[Tensor], output: Tensor) -> Tensor:
            if self._logit_rows is None:
                return output
            all_rows = output.new_zeros(1, self._token_count, output.shape[2])
            return all_rows.index_copy_(1, self._logit_rows, output)

        modules = dict(layer.named_modules())
        names = ["self_attn.q_proj", "self_attn.o_proj"]
        if "mlp.down_proj" in modules:  # not a mixture of experts
            names.append("mlp")
        for name in filter(modules.__contains__, names):
            modules[name].register_forward_pre_hook(gather_rows)
            modules[name].register_forward_hook(scatter_rows)

    def _compute_head(self, head: nn.Module, states: Tensor) -> Tensor:
        """Apply the LM `head` to `states`, for only the requested token ids."""
        ids = self._output_token_ids
        if ids is not None and type(head) is nn.Linear:
            bias = None if head.bias is None else head.bias[ids]
            return nn.functional.linear(states, head.weight[ids], bias)
        logits = type(head).forward(head, states)
        return logits if ids is None else logits[..., ids]

    def forward(
        self,
        pack: Pack,
        cache: attention.KVCache | None = None,
        output_token_ids: list[int] | None = None,
    ) -> Tensor:
        """Return the fp32 logits [logit rows, vocabulary] of `pack`, and append it to `cache`.

        With `output_token_ids`, only those columns are computed.
        """
        if not self._is_prepared:
            self._prepare_layers()
        self._output_token_ids = output_token_ids
        previous_ids = cache.token_ids if cache else NO_CONTEXT
        slot_ids = np.concatenate([previous_ids, *pack.ids])
        is_packed = max(map(len, pack.slots)) <= self.max_packed_length
        if cache:
            is_packed = cache.has_all_slots = cache.has_all_slots and is_packed
        if is_packed:
            logits = self._run_packed(pack, cache)
        else:
            logits = self._run_unpacked(pack, slot_ids, is_decoding=cache is not None)
        if cache:
            cache.token_ids = slot_ids
        return logits.float()

    def _select_attention(self, implementation: str) -> None:
        if self.text_config._attn_implementation != implementation:
            self.model.get_decoder().set_attn_implementation(implementation)

    def _run_packed(self, pack: Pack, cache: attention.KVCache | None) -> Tensor:
        self._select_attention(attention.IMPLEMENTATION_NAME)
        lengths = [len(ids) for ids in pack.ids]
        layout = attention.AttentionLayout(
            all_spans=attention.Spans(pack, lengths, self.device),
            logit_spans=attention.Spans(pack, pack.logit_counts, self.device),
            last_layer=self.text_config.num_hidden_layers - 1,
            cache=cache,
        )
        positions = [
            np.arange(len(slots) - length, len(slots))
            for slots, length in zip(pack.slots, lengths, strict=True)
        ]
        self._logit_rows = layout.logit_spans.rows
        self._token_count = pack.size
        return self.model(
            **self._embed_tokens(np.concatenate(pack.ids)),
            position_ids=torch.from_numpy(np.concatenate(positions)).to(self.device)[None],
            logits_to_keep=layout.logit_spans.rows,
            use_cache=False,
            layout=layout,
        ).logits[0]

    def _run_unpacked(self, pack: Pack, slot_ids: np.ndarray, is_decoding: bool) -> Tensor:
        """Run each span of `pack` after its whole context, whose token ids are in `slot_ids`."""
        self._select_attention(self._stock_attention)
        self._logit_rows = None
        switch_length = architectures.get_rope_switch_length(self.text_config)
        sequences = []
        for slots, count in zip(pack.slots, pack.logit_counts, strict=True):
            ids = slot_ids[slots]
            # Draft tokens beyond `switch_length` must not change the logits of earlier tokens.
            if is_decoding and len(ids) - count < switch_length < len(ids):
                sequences.append((ids[: int(switch_length)], int(count - len(ids) + switch_length)))
                sequences.append((ids, int(len(ids) - switch_length)))
            elif count:
                sequences.append((ids, count))
        logits = [
            self.model(**self._embed_tokens(ids), logits_to_keep=count, use_cache=False).logits
            for ids, count in sequences
        ]
        # A model that does not implement `logits_to_keep` returns all rows.
        rows = [row[0, -count:] for row, (_, count) in zip(logits, sequences, strict=True)]
        return torch.cat(rows) if rows else torch.empty(0, 0)

    def _embed_tokens(self, token_ids: np.ndarray) -> dict[str, Tensor]:
        """Return the model's keyword arguments for one row of `token_ids`."""
        ids = torch.from_numpy(token_ids).to(self.device, torch.long)[None]
        if token_ids.min() >= 0:
            return {"input_ids": ids}
        assert self.vectors is not None, (
            "a negative token id requires the `vectors` argument of Engine"
        )
        text_ids = ids.clamp(min=0)
        embeddings = self.model.get_input_embeddings()(text_ids)
        vectors = self.vectors(-1 - ids[ids < 0]).to(embeddings.dtype)
        inputs = {"inputs_embeds": embeddings.index_put((ids < 0,), vectors)}
        if getattr(self.text_config, "hidden_size_per_layer_input", 0):  # Gemma 3n and 4
            inputs["per_layer_inputs"] = self.model.get_decoder().get_per_layer_inputs(text_ids)
        return inputs

    def add_adapter(self, lora: Lora) -> None:
        """Add an untrained LoRA adapter with the hyperparameters in `lora`."""
        config = LoraConfig(
            task_type="CAUSAL_LM",
            r=lora.rank,
            lora_alpha=lora.alpha,
            lora_dropout=lora.dropout,
            target_modules=lora.targets,
            exclude_modules=architectures.build_lora_exclusion_pattern(self.model),
        )
        module_names = {name.rpartition(".")[2] for name, _ in self.model.named_modules()}
        if isinstance(lora.targets, list) and (unknown := set(lora.targets) - module_names):
            raise UserError(f"llm.lora.targets: the backbone has no {', '.join(sorted(unknown))}")
        self._apply_peft(config)
        self._is_training_adapter = True

    def _apply_peft(self, config: LoraConfig) -> None:
        assert not self._is_prepared, "an adapter must be added before the first forward pass"
        self.model = get_peft_model(self.model, config)
        self.train(self.training)

    def get_trainable_parameters(self) -> dict[str, Tensor]:
        """Return the parameters of the adapter and of `vectors`, by name."""
        return {name: weight for name, weight in self.named_parameters() if weight.requires_grad}

    def _get_adapter_weights(self) -> dict[str, Tensor]:
        return get_peft_model_state_dict(self.model, save_embedding_layers=False)

    def save_adapter(self, directory: Path, backbone_name: str | None = None) -> None:
        """Save the adapter to `directory` in PEFT's format, with `backbone_name` as its base."""
        config = self.model.peft_config["default"].to_dict()
        config |= {
            "target_modules": sorted(config["target_modules"]),
            "inference_mode": True,
            "base_model_name_or_path": backbone_name,
        }
        if config["target_parameters"]:  # the stacked weights of a mixture of experts
            config["target_parameters"] = sorted(config["target_parameters"])
        write_text(directory / CONFIG_FILE, to_json(config))
        files = {WEIGHTS_FILE: self._get_adapter_weights()}
        if self.vectors is not None:
            files[VECTORS_FILE] = self.vectors.state_dict()
        for name, tensors in files.items():
            with atomic_write(directory / name) as temporary_path:
                save_file(tensors, temporary_path, {"format": "pt"})

    def load_adapter(self, directory: Path) -> None:
        """Load the adapter in `directory`. Unlike in PEFT, a missing weight is an error."""
        assert not isinstance(self.model, PeftModel), "the engine already has an adapter"
        config = LoraConfig.from_pretrained(directory)
        config.base_model_name_or_path = None  # the backbone is already loaded
        self._apply_peft(config)
        saved = load_file(directory / WEIGHTS_FILE)
        shapes = [
            {(name, weight.shape) for name, weight in weights.items()}
            for weights in (saved, self._get_adapter_weights())
        ]
        if mismatches := shapes[0] ^ shapes[1]:
            raise UserError(
                f"{directory / WEIGHTS_FILE} does not match this backbone: {min(mismatches)[0]}"
            )
        set_peft_model_state_dict(self.model, saved)
        if self.vectors is not None:
            self.vectors.load_state_dict(load_file(directory / VECTORS_FILE))
