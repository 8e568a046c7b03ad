import pytest

from pidlr.prompts.answers import parse_answer, parse_letter_answer

OPTIONS = ["Alien", "Aliens", "Alien 3", "It", "Intro", "Intro #2", "M*A*S*H", "I.Q.", "B"]


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("Aliens", "Aliens"),
        ("Alien", "Alien"),
        (' "aliens".\n', "Aliens"),
        ("i.q.", "I.Q."),
        ("Intro #2", "Intro #2"),
        ("Intro", "Intro"),
        ("(Title: Alien 3, Attributes: {", "Alien 3"),
        ("I think it is M*A*S*H!", "M*A*S*H"),
        ("Take Intro #2, then", "Intro #2"),
        ("B) aliens.", "Aliens"),
        ("A) B", "B"),
        ("(B) Alien", "Alien"),
        ("Intro #3", None),
        ("Alien or Aliens", None),
        ("Alienation", None),
        ("Ali", None),
        ("", None),
    ],
)
def test_answer_names_one_candidate_or_none(answer, expected):
    assert parse_answer(answer, OPTIONS) == (OPTIONS.index(expected) if expected else None)


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("B", 1),
        (" (C).\n", 2),
        ("A) Heat", 0),
        ("B: Romance", 1),
        ("I would pick (B), since", 1),
        ("The user will pick Heat.", 2),
        ("A film about Heat", 2),
        ("(A) or (B)", 0),
        ("Either (A) or (B)", None),
        ("D", None),
        ("", None),
    ],
)
def test_letter_answer_names_one_candidate_or_none(answer, expected):
    assert parse_letter_answer(answer, ["Alien", "Brazil", "Heat"]) == expected
