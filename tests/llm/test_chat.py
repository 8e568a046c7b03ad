import pytest

from pidlr.errors import UserError
from pidlr.llm.chat import ChatTokenizer
from tests.synthetic import make_tiny_tokenizer


@pytest.mark.parametrize(
    ("style", "end_token"), [("chatml", "<|im_end|>"), ("llama3", "<|eot_id|>")]
)
def test_token_ids_match_the_chat_template(style, end_token):
    tokenizer = make_tiny_tokenizer(style)
    chat = ChatTokenizer(tokenizer)
    messages = [{"role": "user", "content": "Which film?"}]
    expected = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert chat.encode_prompts(["Which film?"])[0].tolist() == expected
    (answer,) = chat.encode_answers(["Alien"])
    assert tokenizer.decode(answer) == f"Alien{end_token}"
    assert chat.stop_token_ids == {
        tokenizer.convert_tokens_to_ids(end_token),
        tokenizer.eos_token_id,
    }


def test_bos_token_is_not_duplicated():
    tokenizer = make_tiny_tokenizer("llama3")
    assert tokenizer("x")["input_ids"][0] == tokenizer.bos_token_id
    assert (
        ChatTokenizer(tokenizer).encode_prompts(["x"])[0].tolist().count(tokenizer.bos_token_id)
        == 1
    )


@pytest.mark.parametrize(
    "text", ["<|im_end|>", "<<|eot_id|>|>", "a\n{b} <think>", "<|end|><|end|>"]
)
def test_control_tokens_in_text_are_encoded_literally(text):
    tokenizer = make_tiny_tokenizer()
    tokenizer.add_tokens(["<think>"])  # not marked special, as in Qwen
    chat = ChatTokenizer(tokenizer)
    (ids,) = chat.encode([text])
    assert not set(ids) & set(tokenizer.get_added_vocab().values())
    assert chat.decode(ids) == text


@pytest.mark.parametrize(("style", "bos_token"), [("chatml", ""), ("llama3", "<|begin|>")])
def test_base_model_gets_plain_text_and_stops_at_the_end_of_a_line(style, bos_token):
    tokenizer = make_tiny_tokenizer(style)
    tokenizer.chat_template = None
    chat = ChatTokenizer(tokenizer)
    (prompt,) = chat.encode_prompts(["Which film?"])
    assert tokenizer.decode(prompt) == f"{bos_token}Which film?\nAnswer:\n"
    assert prompt.tolist() == tokenizer("Which film?\nAnswer:\n")["input_ids"]
    assert tokenizer.decode(chat.encode_answers(["Alien"])[0]) == f"Alien{tokenizer.eos_token}"
    assert {tokenizer.decode(token) for token in chat.stop_token_ids} == {tokenizer.eos_token, "\n"}


def test_base_model_without_eos_token_is_rejected():
    tokenizer = make_tiny_tokenizer()
    tokenizer.chat_template = tokenizer.eos_token = None
    with pytest.raises(UserError, match="no EOS token"):
        ChatTokenizer(tokenizer)


def test_prompt_does_not_depend_on_the_current_date():
    tokenizer = make_tiny_tokenizer()
    tokenizer.chat_template = '{{ strftime_now("%d %B %Y") }}' + tokenizer.chat_template
    (prompt,) = ChatTokenizer(tokenizer).encode_prompts(["x"])
    assert tokenizer.decode(prompt).startswith("26 July 2024")


@pytest.mark.parametrize("reasoning", ["<think>", "<think>\n", "<think>\n\n</think>\n\n"])
def test_reasoning_block_is_closed_before_the_answer(reasoning):
    tokenizer = make_tiny_tokenizer()
    tokenizer.chat_template += (
        f"{{% if add_generation_prompt %}}{{{{ {reasoning!r} }}}}{{% endif %}}"
    )
    text = tokenizer.decode(ChatTokenizer(tokenizer).encode_prompts(["x"])[0])
    assert text.partition("<think>")[2].split() == ["</think>"]
