import numpy as np
import pytest
import torch

from pidlr.config import FinetuningConfig
from pidlr.errors import UserError
from pidlr.llm.chat import ChatTokenizer
from pidlr.llm.generation import GenerationRequest, generate
from pidlr.llm.training import (
    Example,
    compute_mean_loss,
    finetune,
    get_lr_multiplier,
    stratify_order,
)
from tests.llm.reference import (
    compute_reference_loss,
    get_gradients,
    load_reference_model,
    make_adapted_engine,
    make_examples,
)
from tests.synthetic import make_tiny_tokenizer


def make_settings(**changes):
    return FinetuningConfig(**{"learning_rate": 0.01, "epochs": 2, "batch_size": 4} | changes)


def test_loss_and_gradients_do_not_depend_on_micro_batch_size():
    results = []
    for micro_batch_tokens in (1, 200, 10_000):
        engine = make_adapted_engine().train()
        results.append(
            [
                compute_mean_loss(engine, make_examples(32), micro_batch_tokens),
                get_gradients(engine),
            ]
        )
    torch.testing.assert_close(results[0], results[2])
    torch.testing.assert_close(results[1], results[2])


def test_steps_match_adamw_on_the_reference_loss(tmp_path):
    engine = make_adapted_engine()
    examples = make_examples(6)
    reference = load_reference_model(engine, tmp_path)
    finetune(engine, examples, [], make_settings(batch_size=6, warmup=0, learning_rate=1e-3), 0, 50)
    optimizer = torch.optim.AdamW(reference.parameters(), weight_decay=0)
    for learning_rate in (1e-3, 5e-4):
        optimizer.param_groups[0]["lr"] = learning_rate
        compute_reference_loss(reference, examples).backward()
        torch.nn.utils.clip_grad_norm_(reference.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
    torch.testing.assert_close(engine.model.state_dict(), reference.state_dict(), atol=5e-5, rtol=0)


def test_early_stopping_keeps_the_best_step_and_holds_after_a_resume(tmp_path):
    examples = make_examples(4)
    # Training on the same prompts with other answers raises this loss.
    validation = [Example(example.prompt, np.array([3, 4])) for example in examples]
    settings = make_settings(epochs=50, early_stopping_validations=2)
    engine = make_adapted_engine()
    arguments = (examples, validation, settings, 0, 200, tmp_path / "checkpoint", 0)
    progress = finetune(engine, *arguments)
    assert progress.step == progress.best_step + 2 < 50
    assert compute_mean_loss(engine, validation, 200).item() == pytest.approx(-max(progress.scores))
    assert finetune(make_adapted_engine(), *arguments).scores == progress.scores


@pytest.mark.parametrize("seed", range(5))
def test_stratified_batches_preserve_group_proportions(seed):
    rng = np.random.default_rng(seed)
    groups = rng.permutation(list("AAAB" * 20))
    order = rng.permutation(80)
    stratified = stratify_order(order, groups)
    assert sorted(stratified) == list(range(80))
    assert (groups[stratified].reshape(20, 4) == "B").sum(1).tolist() == [1] * 20
    assert stratify_order(order, np.full(80, "")).tolist() == order.tolist()


def test_learning_rate_warms_up_and_decays_linearly():
    assert [get_lr_multiplier(step, 6, 0.3) for step in range(1, 7)] == [0.5, 1, 1, 0.75, 0.5, 0.25]
    assert get_lr_multiplier(1, 1, 0.05) == 1


@pytest.mark.parametrize("style", ["chatml", "llama3"])
def test_end_of_turn_token_is_learned_and_stops_generation(style):
    chat = ChatTokenizer(make_tiny_tokenizer(style))
    engine = make_adapted_engine()
    prompts = chat.encode_prompts(["Film 1", "Film 2"])
    examples = list(map(Example, prompts, chat.encode_answers(["Up", "Heat"]), strict=True))
    finetune(engine, examples, [], make_settings(epochs=60), 0, 100)
    answers = generate(
        engine, [GenerationRequest(prompt, 20) for prompt in prompts], chat.stop_token_ids, 100, 100
    )
    assert answers == [example.answer.tolist() for example in examples]


class SimulatedInterrupt(Exception):
    pass


@pytest.mark.parametrize("dropout", [0, 0.1])
@pytest.mark.parametrize("failing_call", [2, 5, 7])
def test_resumed_run_produces_an_identical_adapter(tmp_path, dropout, failing_call):
    def run_finetuning(engine, checkpoint):
        return finetune(
            engine, make_examples(10), make_examples(3), make_settings(), 0, 999, checkpoint, 0
        )

    def raise_interrupt(*_):
        calls.append(1)
        if len(calls) == failing_call:
            raise SimulatedInterrupt

    calls = []
    uninterrupted, interrupted, resumed = (make_adapted_engine(dropout=dropout) for _ in range(3))
    run_finetuning(uninterrupted, None)
    interrupted.register_forward_hook(raise_interrupt)
    with pytest.raises(SimulatedInterrupt):
        run_finetuning(interrupted, tmp_path / "checkpoint")
    resumed.register_forward_hook(lambda *_: calls.append(1))
    run_finetuning(resumed, tmp_path / "checkpoint")
    assert len(calls) == 8 + 1  # six steps, two validations, and the interrupted call
    torch.testing.assert_close(
        resumed.get_trainable_parameters(), uninterrupted.get_trainable_parameters(), rtol=0, atol=0
    )


def test_checkpoint_with_lowest_validation_loss_is_restored():
    engine = make_adapted_engine()
    validation = make_examples(8, seed=1)
    progress = finetune(engine, make_examples(4), validation, make_settings(epochs=20), 0, 999)
    assert progress.best_step < progress.step == len(progress.scores)
    assert compute_mean_loss(engine, validation, 999).item() == pytest.approx(-max(progress.scores))


def test_nan_loss_raises_before_saving_a_checkpoint(tmp_path):
    engine = make_adapted_engine()
    engine.model.get_output_embeddings().weight[0] = torch.nan
    with pytest.raises(UserError, match="loss is nan at step 1"):
        finetune(engine, make_examples(8), [], make_settings(), 0, 999, tmp_path / "checkpoint", 0)
    assert not list(tmp_path.iterdir())


def test_empty_answer_raises_before_saving_a_checkpoint(tmp_path):
    examples = [Example(np.arange(5), np.arange(0))]
    with pytest.raises(UserError, match="step 1 has no answer token"):
        finetune(
            make_adapted_engine(), examples, [], make_settings(), 0, 999, tmp_path / "checkpoint", 0
        )
    assert not list(tmp_path.iterdir())
