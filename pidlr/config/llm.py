"""The backbone, its fine-tuning, CoLaKG's profiles, and the PIDLR+ reranker."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    Tag,
    model_validator,
)

from pidlr.config.evaluation import CANDIDATE_COUNTS
from pidlr.config.key_settings import OmitFromKeyIf
from pidlr.config.settings import Dropout, Limit, Ratio, Settings, UserPath, parse_limit

OptionalCount = Annotated[NonNegativeInt | None, BeforeValidator(parse_limit)]


def _repeat_for_tasks(value: Any) -> Any:
    return (
        value if isinstance(value, Mapping | Settings) else dict.fromkeys(CANDIDATE_COUNTS, value)
    )


class Lora(Settings):
    """The shape of a LoRA adapter."""

    rank: PositiveInt = 8
    """Rank of each LoRA update."""
    alpha: PositiveInt = 16
    """Each LoRA update is scaled by alpha / rank."""
    dropout: Dropout = 0.0
    """Dropout rate on the input of each LoRA update."""
    targets: Literal["all-linear"] | Annotated[list[str], Field(min_length=1)] = "all-linear"
    """Layers that get a LoRA update: `all-linear`, or a list such as `[q_proj, v_proj]`."""


class Numerics(Settings):
    """The number formats in which the backbone is loaded."""

    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """Precision of the backbone. `auto` is `bf16` where the hardware has it natively."""
    quantization: Literal["none", "nf4", "int8"] = "none"
    """Quantization of the frozen backbone. `nf4` is QLoRA, which saves memory and needs the extra
    `qlora`. `int8` saves time on an x86 CPU, in `fp32` precision, and does not run on a GPU."""

    @model_validator(mode="after")
    def _require_fp32_for_int8(self) -> Self:
        if self.quantization == "int8" and self.precision == "bf16":
            raise ValueError("quantization int8 requires precision auto or fp32, not bf16")
        return self


class SharedFinetuning(Settings):
    """The hyperparameters of LoRA fine-tuning that are the same for both tasks."""

    epochs: PositiveInt
    """Number of passes over the training instances."""
    batch_size: PositiveInt
    """Instances in an optimizer step, accumulated over micro-batches and processes."""
    warmup: Ratio = 0.05
    """Fraction of the steps over which the learning rate rises to its peak."""
    validations_per_epoch: PositiveInt = 1
    """How often an epoch is validated. The checkpoint with the lowest loss is kept."""
    early_stopping_validations: Annotated[PositiveInt | None, OmitFromKeyIf(None)] = None
    """Fine-tuning stops after this many validations in a row without a new lowest loss. null runs
    all epochs."""
    lora: Lora = Lora()


class FinetuningConfig(SharedFinetuning):
    """Hyperparameters of one adapter's fine-tuning."""

    learning_rate: PositiveFloat


class LearningRates(Settings):
    """A learning rate for each task. One number sets both."""

    pairwise: PositiveFloat
    """Peak learning rate of AdamW, with linear warm-up and decay and gradients clipped to 1, for
    the pair-wise task and the reranker. One number may set both tasks."""
    listwise: PositiveFloat
    """Peak learning rate for the list-wise task."""


class TokenLimits(Settings):
    """A number of tokens for each task. One number sets both."""

    pairwise: Limit = None
    """Token limit of a generative model's pair-wise prompt. One number may set both tasks."""
    listwise: Limit = None
    """Token limit of a generative model's list-wise prompt."""


class TokenBudget(Settings):
    """`llm.train_instances` as a number of tokens, which is the same for all generative models."""

    tokens: Annotated[TokenLimits, BeforeValidator(_repeat_for_tasks)]


class InstanceLimits(Settings):
    """A number of instances for each task. One number sets both."""

    pairwise: OptionalCount = None
    """Pair-wise instances on which models that read a prompt are scored. One number may set both
    tasks. 0 leaves these cells out, unless that would leave out every one of `tasks`."""
    listwise: OptionalCount = None
    """List-wise instances on which models that read a prompt are scored, or 0."""

    @model_validator(mode="after")
    def _require_instances(self) -> Self:
        if self.pairwise == self.listwise == 0:
            raise ValueError("at least one task needs a number above 0")
        return self


TrainingLimit = Annotated[
    Annotated[Limit, Tag("[count]")] | Annotated[TokenBudget, Tag("[budget]")],
    Discriminator(lambda value: "[budget]" if isinstance(value, Mapping | Settings) else "[count]"),
]


class Llm(SharedFinetuning, Numerics):
    """The backbone, its prompts and its budgets."""

    backbone: str
    """The language model: a Hub name, or a directory with safetensors and a tokenizer."""
    revision: str = "main"
    """Hub revision of the backbone. The key holds this name, so give a commit to pin weights."""
    num_layers: Annotated[PositiveInt | Literal["auto"] | None, BeforeValidator(parse_limit)] = None
    """How many of the backbone's first layers fine-tuned models use. `auto` is 8 for
    SmolLM2-135M-Instruct, and all for any other backbone."""
    template: UserPath | None = None
    """Prompt template: a Jinja file, or the name of one in `resources/prompts`. null is the
    paper's `head_centric`."""
    learning_rate: Annotated[LearningRates, BeforeValidator(_repeat_for_tasks)]
    max_prompt_tokens: Annotated[TokenLimits, BeforeValidator(_repeat_for_tasks)]
    train_instances: TrainingLimit
    """Instances that each model is fine-tuned on: a number, or `{tokens: N}` for as many as fill N
    tokens, which may be given for each task."""
    train_candidates: Annotated[
        Annotated[int, Field(ge=2)] | None, BeforeValidator(parse_limit)
    ] = None
    """Maximum number of candidates in an instance that a generative model is fine-tuned on."""
    validation_instances: Limit
    """Instances on which the best fine-tuning checkpoint is chosen."""
    eval_instances: Annotated[InstanceLimits, BeforeValidator(_repeat_for_tasks)]
    max_new_tokens: PositiveInt = 24
    """Token limit of a generated answer. It is raised where a candidate's title is longer."""


class ProfileGeneration(Settings):
    """How the backbone writes CoLaKG's profiles."""

    generated: OptionalCount
    """How many of `colakg`'s profiles the backbone writes, chosen by `data_seed`."""
    facts: PositiveInt = 10
    """Number of attributes that an item's profile is written from."""
    max_new_tokens: PositiveInt = 96
    """Token limit of a generated profile."""


class Profiles(ProfileGeneration):
    """The texts that CoLaKG reads, and their encoder."""

    encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    """Sentence encoder of the profiles: a Hub name or a directory, trained with mean pooling."""
    revision: str = "main"
    """Hub revision of the sentence encoder."""
    encoder_tokens: PositiveInt = 128
    """Number of a profile's tokens that the sentence encoder reads."""


class RerankerConfig(Settings):
    """What `pidlr_plus` needs beside `llm`."""

    template: UserPath | None = None
    """Prompt template of `pidlr_plus`, in place of `resources/prompts/branches.jinja`."""
    hints: NonNegativeInt = 3
    """Maximum number of reasons in a candidate's branch."""
    candidates: Annotated[int, Field(ge=2, le=CANDIDATE_COUNTS["listwise"])] = 4
    """Candidates in each instance that the reranker is fine-tuned or weighted on."""
    hard_negatives: NonNegativeInt = 1
    """For `pidlr_plus_llm`, how many of the training negatives are the evidence model's best."""
    held_out: PositiveInt = 1
    """How many of each user's last training items the reranker may be fine-tuned on."""
    train_instances: PositiveInt = 96
    """Instances that the reranker is fine-tuned on if `llm.train_instances` is a token budget."""
    weight_instances: Limit = None
    """Validation instances on which the weight of the LLM's score is fitted."""

    @model_validator(mode="after")
    def _require_target_slot(self) -> Self:
        if self.hard_negatives >= self.candidates:
            raise ValueError(
                f"hard_negatives ({self.hard_negatives}) must be fewer than candidates "
                f"({self.candidates})"
            )
        return self
