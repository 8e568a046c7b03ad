import numpy as np
import pytest

from pidlr.llm.generation import GenerationRequest, generate
from tests.llm.reference import (
    generate_reference_answer,
    load_reference_model,
    make_adapted_engine,
    make_examples,
)
from tests.synthetic import ARCHITECTURES, make_tiny_model


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_answers_match_reference_for_any_draft(architecture, tmp_path):
    engine = make_adapted_engine(make_tiny_model(architecture))
    reference = load_reference_model(engine, tmp_path, architecture)
    prompts = [example.prompt for example in make_examples(8)]
    prompts.append(prompts[0])
    full_answers = [generate_reference_answer(reference, prompt, [0], 9) for prompt in prompts]
    stop_token_ids = {full_answers[0][4], full_answers[1][0]}
    expected = [
        generate_reference_answer(reference, prompt, stop_token_ids, 7) for prompt in prompts
    ]
    assert len(set(map(len, expected))) > 1

    option_builders = [
        lambda answer: [],
        lambda answer: [answer],  # continues past the stop token and max_new_tokens
        lambda answer: [[*answer[:3], 5, *answer[4:]]],
        lambda answer: [answer, [*answer[:2], 5, 6], [9, 9]],
    ]
    for build_options, micro_batch_tokens in zip(option_builders, [3, 50, 1000, 70], strict=True):
        options = [list(map(np.array, build_options(answer))) for answer in full_answers]
        requests = list(map(GenerationRequest, prompts, [7] * 9, options, strict=True))
        assert (
            generate(engine, requests, stop_token_ids, micro_batch_tokens, 3 * micro_batch_tokens)
            == expected
        )


def test_correct_draft_is_verified_in_one_forward_pass():
    engine = make_adapted_engine()
    forward_calls = []
    prompt = np.arange(10, 20)
    (answer,) = generate(engine, [GenerationRequest(prompt, 8)], set(), 100, 100)
    engine.register_forward_hook(lambda *_: forward_calls.append(1))
    assert generate(
        engine, [GenerationRequest(prompt, 8, [np.array(answer)])], set(), 100, 100
    ) == [answer]
    assert len(forward_calls) == 2  # prefill, and one decoding step
