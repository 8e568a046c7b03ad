"""Branch scoring, candidate selection and blending in PIDLR+."""

import numpy as np
import pytest
import torch
from scipy.special import softmax

from pidlr.config import FinetuningConfig, Lora
from pidlr.errors import UserError
from pidlr.evaluation.blend import fit_blend
from pidlr.llm.chat import ChatTokenizer
from pidlr.llm.engine import Engine
from pidlr.llm.ranking import BranchedPrompt, YesNoScorer
from pidlr.llm.training import finetune
from pidlr.prompts.branches import select_top_candidates, select_training_candidates
from pidlr.prompts.template import BranchTemplate
from tests.synthetic import make_tiny_model, make_tiny_tokenizer


@pytest.fixture(scope="module")
def scorer():
    return YesNoScorer(ChatTokenizer(make_tiny_tokenizer()))


def make_branched_prompts(count, rng):
    def sample_ids():
        return rng.integers(10, 400, rng.integers(2, 12))

    return [
        BranchedPrompt(np.append([7, 8], sample_ids()), [sample_ids() for _ in range(5)])
        for _ in range(count)
    ]


@pytest.mark.parametrize("architecture", ["llama", "mistral"])
def test_branch_scores_match_reference_in_any_order(scorer, architecture):
    reference = make_tiny_model(architecture)
    engine = Engine(make_tiny_model(architecture))
    examples = make_branched_prompts(4, np.random.default_rng(0))
    scores = scorer.compute_scores(engine, examples, 100)
    for example, row in zip(examples, scores, strict=True):
        for branch, score in zip(example.branches, row, strict=True):
            logits = reference(torch.tensor([[*example.prompt, *branch]])).logits[0, -1]
            expected = logits[scorer.yes_token_id] - logits[scorer.no_token_id]
            assert score == pytest.approx(expected.item(), abs=1e-5)
    order = [3, 0, 4, 2, 1]
    shuffled = [
        BranchedPrompt(example.prompt, [example.branches[i] for i in order]) for example in examples
    ]
    assert scorer.compute_scores(engine, shuffled, 1000) == pytest.approx(
        scores[:, order], abs=1e-5
    )


def test_finetuning_learns_to_select_the_marked_branch(scorer):
    rng = np.random.default_rng(1)
    examples = make_branched_prompts(120, rng)
    for example in examples:
        example.target = int(rng.integers(5))
        example.branches = [
            np.append(branch, [4 if index == example.target else 3, 9])
            for index, branch in enumerate(example.branches)
        ]
    engine = Engine(make_tiny_model())
    engine.add_adapter(Lora())
    settings = FinetuningConfig(learning_rate=0.01, epochs=2, batch_size=4)
    finetune(engine, examples[:80], [], settings, 0, 512, objective=scorer.iter_losses)
    predictions = scorer.compute_scores(engine, examples[80:], 512).argmax(1)
    assert np.mean(predictions == [example.target for example in examples[80:]]) > 0.8


def test_offsets_are_added_to_the_scores_in_the_loss(scorer):
    rng = np.random.default_rng(2)
    examples = make_branched_prompts(3, rng)
    offsets = rng.normal(size=(3, 5))
    for target, example in enumerate(examples):
        example.target = target
        example.offsets = offsets[target]
    engine = Engine(make_tiny_model())
    probabilities = softmax(scorer.compute_scores(engine, examples, 60) + offsets, 1)
    loss = sum(scorer.iter_losses(engine, examples, 60)).item()
    assert loss == pytest.approx(-np.log(probabilities.diagonal()).sum(), abs=1e-4)


def test_candidates_are_selected_by_score_and_training_lists_include_the_target():
    scores = np.array([[0.0, 1, 9, 2, 5, 3], [6, 5, 4, 3, 2, 1]])
    assert select_training_candidates(scores, np.array([5, 0]), 3, 1).tolist() == [
        [0, 2, 5],
        [0, 1, 2],
    ]
    assert select_top_candidates(scores, 2).tolist() == [[2, 4], [0, 1]]


@pytest.mark.parametrize(("true_weight", "expected_weight"), [(0.5, 0.5), (0, 0), (-1, 0)])
def test_blend_recovers_a_positive_weight_and_clips_others_to_zero(true_weight, expected_weight):
    rng = np.random.default_rng(0)
    evidence, llm = rng.normal(size=(2, 3000, 4))
    targets = rng.multinomial(1, softmax(evidence + true_weight * llm, 1)).argmax(1)
    assert fit_blend(evidence, llm, targets)["weight"] == pytest.approx(expected_weight, rel=0.15)
    assert fit_blend(evidence[:0], llm[:0], targets[:0])["weight"] == 0


def test_template_without_macros_is_rejected(tmp_path):
    (tmp_path / "t.jinja").write_text("{{ 1 }}")
    with pytest.raises(UserError, match=r"plus\.template.*user"):
        BranchTemplate(tmp_path / "t.jinja")
