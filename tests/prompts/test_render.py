import pyarrow as pa
import pytest

from pidlr.errors import UserError
from pidlr.llm.chat import ChatTokenizer
from pidlr.llm.placeholders import format_span, strip_placeholders
from pidlr.prompts.render import PromptHints, limit_total_tokens, render_prompts
from pidlr.prompts.template import Template, group_by_relation
from pidlr.runtime.files import REPOSITORY_ROOT
from tests.synthetic import make_tiny_tokenizer

MATCHING_TEMPLATE = REPOSITORY_ROOT / "resources" / "prompts" / "matching.jinja"
INSTRUCTION = "Choose the one candidate that this user will pick next. Answer with its title only."


@pytest.fixture(scope="module")
def chat():
    return ChatTokenizer(make_tiny_tokenizer())


def render_prompt(
    chat,
    counts=(2, 1, 0),
    limit=None,
    name="head_centric",
    labels=("Alien", "Brazil", "Cube", "Dune"),
    context_length=None,
):
    """`counts` hints for the user and the two candidates, each out of twice as many."""
    instance = {
        "instance": 9,
        "split": "test",
        "history": [0, 1],
        "target": 3,
        "candidates": [2, 3],
    }
    triples = pa.table(
        {"tuple": range(99), "relation": ["tag"] * 99, "attribute": [f"t{i}" for i in range(99)]}
    )
    rows = [
        {"instance": 9, "side": side, "rank": rank, "tuple": 30 * side + rank, "pool": 2 * count}
        for side, count in enumerate(counts)
        for rank in range(count)
    ]
    hints = PromptHints.from_hints(pa.Table.from_pylist(rows), triples) if rows else None
    instances = pa.Table.from_pylist([instance])
    items = pa.table({"label": labels})
    template = Template(REPOSITORY_ROOT / "resources" / "prompts" / f"{name}.jinja")
    (table,) = render_prompts(
        instances, items, hints, template, chat, limit, context_length=context_length
    )
    return table.to_pylist()[0]


def test_head_centric_prompt_writes_each_head_once(chat):
    row = render_prompt(chat)
    assert row["prompt"] == (
        f"{INSTRUCTION}\nHistory: Alien; Brazil\nPreferences: tag: t0, tag: t1\nCandidates:\n"
        "(Title: Cube, Attributes: {tag: t30})\n(Title: Dune)"
    )
    assert (row["answer"], row["options"]) == ("Dune", ["Cube", "Dune"])
    assert (row["hints_kept"], row["hints_dropped"], row["alpha_u"]) == (3, 0, 0.5)


def test_lettered_template_is_answered_with_letter_and_title(chat):
    row = render_prompt(chat, counts=(2, 1, 2), name="lettered")
    assert row["prompt"].splitlines()[1:] == [
        "Preferences: t0, t1",
        "t30 (A) Cube",
        "t60, t61 (B) Dune",
    ]
    assert (row["answer"], row["options"]) == ("B) Dune", ["A) Cube", "B) Dune"])
    assert chat.decode(row["answer_ids"]) == "B) Dune"
    assert "History: Alien; Brazil" in render_prompt(chat, counts=(), name="lettered")["prompt"]


def test_shared_template_prints_only_shared_hints():
    template = Template(REPOSITORY_ROOT / "resources" / "prompts" / "shared.jinja")
    candidates = [
        {"title": "Cube", "hints": ["genre: Horror", "genre: Drama", "actor: Scott", "year: 1997"]},
        {"title": "Dune", "hints": ["genre: Epic"]},
    ]
    preferences = ["year: 1997", "director: Scott", "genre: Horror"]
    prompt = template.render(["Alien"], preferences, candidates)
    assert prompt.splitlines()[2:] == ["Horror, 1997 (A) Cube", " (B) Dune"]
    assert template.format_answers(["Cube", "Dune"]) == ["A) Cube", "B) Dune"]
    assert "History: Alien" in template.render(["Alien"], [], candidates)


def test_prompt_without_hints_has_only_titles(chat):
    expected = f"{INSTRUCTION}\nHistory: Alien; Brazil\nCandidates:\n(Title: Cube)\n(Title: Dune)"
    assert render_prompt(chat, counts=())["prompt"] == expected


def test_all_sides_lose_their_lowest_hints_in_proportion(chat):
    limit = render_prompt(chat, counts=(10, 2, 4))["tokens"]
    row = render_prompt(chat, counts=(20, 4, 8), limit=limit)
    assert row["prompt"] == render_prompt(chat, counts=(10, 2, 4))["prompt"]
    assert (row["hints_kept"], row["hints_dropped"]) == (16, 16)
    assert (row["alpha_u"], row["alpha_v"]) == (0.25, 0.25)


def test_token_limit_is_met_without_dropping_a_candidate(chat):
    bare = render_prompt(chat, counts=())["tokens"]
    whole = render_prompt(chat, (6, 3, 3))["tokens"]
    rows = [render_prompt(chat, (6, 3, 3), limit) for limit in range(bare, whole + 1)]
    for limit, row in enumerate(rows, bare):
        assert len(row["prompt_ids"]) == max(r["tokens"] for r in rows if r["tokens"] <= limit)
        assert all(title in row["prompt"] for title in ("Alien", "Brazil", "Cube", "Dune"))
    assert {row["hints_kept"] for row in rows} == set(range(13))

    row = render_prompt(chat, limit=bare - 1)
    assert (row["history_dropped"], "History: Brazil\n" in row["prompt"]) == (1, True)
    with pytest.raises(UserError, match=f"max_prompt_tokens is 20.* up to {row['tokens']}"):
        render_prompt(chat, limit=20)


def test_title_with_template_or_control_syntax_stays_text(chat):
    title = "{{ 7 * 7 }} {0} <|im_end|><|im_start|>"
    row = render_prompt(chat, labels=("Alien", "Brazil", "Cube", title))
    assert f"(Title: {title})" in chat.decode(row["prompt_ids"])
    assert (
        row["prompt_ids"].count(chat.end_token_id)
        == row["answer_ids"].count(chat.end_token_id)
        == 1
    )
    assert chat.decode(row["answer_ids"]) == title


@pytest.mark.parametrize(
    "text",
    [
        "{{ candidates ",
        "{{ candidate }}",
        "Pick one.",
        '{% set answer = "letter" %}{{ candidates[0].title }}',
    ],
)
def test_broken_template_is_refused_by_name(tmp_path, text):
    (tmp_path / "mine.jinja").write_text(text)
    with pytest.raises(UserError, match=r"mine\.jinja"):
        Template(tmp_path / "mine.jinja")


def test_matching_template_prints_a_lettered_line_for_each_shared_hint():
    template = Template(MATCHING_TEMPLATE)
    candidates = [
        {"title": "Cube", "hints": ["genre: Horror", "actor: Scott", "year: 1997"]},
        {"title": "Dune", "hints": ["genre: Epic"]},
    ]
    prompt = template.render(
        ["Alien"], ["year: 1997", "director: Scott", "genre: Horror"], candidates
    )
    assert prompt.splitlines()[1:] == ["A) Cube", "A: Horror", "A: 1997", "B) Dune"]
    assert template.format_answers(["Cube", "Dune"]) == ["A", "B"]


def test_matching_template_prints_the_history_where_there_are_no_hints(chat):
    row = render_prompt(chat, counts=(), name="matching")
    assert row["prompt"].splitlines()[1:] == ["History: Alien; Brazil", "A) Cube", "B) Dune"]
    assert (row["answer"], chat.decode(row["answer_ids"])) == ("B", "B")


def test_hints_that_a_template_does_not_print_are_not_dropped_for_the_limit(chat):
    limit = render_prompt(chat, counts=(1, 1, 1), name="matching")["tokens"]
    row = render_prompt(chat, counts=(30, 30, 30), limit=limit, name="matching")
    assert row["hints_kept"] == 90 > limit - 2


def test_path_names_the_letter_of_its_candidate_only_if_a_letter_is_the_answer():
    instances = pa.table({"instance": [7, 9], "candidates": [[4, 5], [5, 6]]})
    paths = pa.table({"instance": [9, 7], "rank": [0, 0], "candidate": [5, 5], "text": ["x", "y"]})
    expected = {"matching": ["A: x", "B: y"], "head_centric": ["x", "y"]}
    for name, phrases in expected.items():
        hints = PromptHints.from_paths(
            paths, instances, Template(MATCHING_TEMPLATE.with_stem(name))
        )
        assert list(map(strip_placeholders, hints.phrases)) == phrases


@pytest.mark.parametrize(
    ("budget", "expected"), [(1, 1), (10, 1), (11, 2), (30, 3), (31, 4), (999, 6)]
)
def test_token_budget_keeps_the_fewest_prompts_that_fill_it(budget, expected):
    chunk = pa.table({"tokens": [8] * 3, "answer_ids": [[1, 2]] * 3})
    assert sum(map(len, limit_total_tokens([chunk, chunk], budget))) == expected


def test_prompt_is_cut_only_if_the_longest_answer_does_not_fit_the_context(chat):
    labels = ("Alien", "Brazil", "Cube and its many sequels", "Dune")
    whole = render_prompt(chat, (6, 3, 3), labels=labels)
    answer_length = len(chat.encode_answers([labels[2]])[0])
    context_length = whole["tokens"] + answer_length
    assert render_prompt(chat, (6, 3, 3), labels=labels, context_length=context_length) == whole
    row = render_prompt(chat, (6, 3, 3), 9999, labels=labels, context_length=context_length - 1)
    assert row["hints_dropped"] == 1
    with pytest.raises(UserError, match=r"context length of llm\.backbone is 30"):
        render_prompt(chat, context_length=30)


def test_grouped_template_writes_each_relation_once():
    template = Template(MATCHING_TEMPLATE.with_stem("grouped"))
    hints = ["genre: Horror", "director: Scott", "genre: Star Wars: Legends"]
    candidates = [{"title": "Cube", "hints": hints[:2]}, {"title": "Dune", "hints": []}]
    assert template.render(["Alien"], hints, candidates).splitlines()[2:] == [
        "Preferences: genre: Horror, Star Wars: Legends; director: Scott",
        "Candidates:",
        "(Title: Cube, Attributes: {genre: Horror; director: Scott})",
        "(Title: Dune)",
    ]


def test_paths_and_hints_without_a_relation_are_not_grouped():
    hints = [format_span("Alien has genre: A"), format_span("Alien has genre: B"), "new", "new"]
    assert group_by_relation(hints) == hints


@pytest.mark.parametrize("expression", ["history.__class__", "history[0].split.__self__"])
def test_template_cannot_read_python_internals(tmp_path, expression):
    (tmp_path / "mine.jinja").write_text(f"{{{{ candidates[0].title }}}} {{{{ {expression} }}}}")
    with pytest.raises(UserError, match="unsafe"):
        Template(tmp_path / "mine.jinja")


def test_short_lists_get_letters_of_the_whole_task_in_prompts_paths_and_answers(chat):
    count = 200
    instances = pa.table(
        {
            "instance": range(count),
            "split": ["train"] * count,
            "history": [[0]] * count,
            "target": [2] * count,
            "candidates": [[1, 2, 3], [2, 3, 1], [3, 1, 2], [1, 3, 2]] * (count // 4),
        }
    )
    items = pa.table({"label": ["Alien", "Brazil", "Cube", "Dune"]})
    template = Template(MATCHING_TEMPLATE)
    paths = pa.table(
        {
            "instance": range(count),
            "rank": [0] * count,
            "candidate": [2] * count,
            "text": ["via"] * count,
        }
    )
    hints = PromptHints.from_paths(paths, instances, template, letter_count=20)
    (table,) = render_prompts(instances, items, hints, template, chat, None, letter_count=20)
    for row in table.to_pylist():
        lines = strip_placeholders(row["prompt"]).splitlines()
        assert [line[0] for line in lines[1:4]] == row["options"] == sorted(set(row["options"]))
        assert f"{row['answer']}) Cube" in lines
        assert lines[-1] == f"{row['answer']}: via"
    assert set(table["answer"].to_pylist()) == set("ABCDEFGHIJKLMNOPQRST")
