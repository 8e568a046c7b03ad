"""The Jinja templates that lay out prompts. Titles and hints are their values, never their code."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from string import ascii_uppercase
from types import BuiltinMethodType
from typing import Any, TypedDict

import jinja2
from jinja2.sandbox import SandboxedEnvironment

from pidlr.errors import UserError
from pidlr.llm.placeholders import has_placeholders


class Candidate(TypedDict):
    """What a template is given of one candidate, beside its `letter`."""

    title: str
    hints: list[str]


class _HintList(list[str]):
    """A list with a constant-time `in`, which templates ask for each hint of each candidate."""

    @cached_property
    def _members(self) -> frozenset[str]:
        return frozenset(self)

    def __contains__(self, value: object) -> bool:
        return value in self._members


class _PromptEnvironment(SandboxedEnvironment):
    """The sandbox, without its slow checks for a candidate's fields and for `str.split`."""

    def getattr(self, obj: Any, attribute: str) -> Any:
        """Return the `attribute` of `obj`."""
        if type(obj) is dict and attribute in ("title", "hints", "letter") and attribute in obj:
            return obj[attribute]
        if type(obj) is str and attribute == "split":
            return obj.split
        return super().getattr(obj, attribute)

    def call(self, context: Any, obj: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call `obj` with `args` and `kwargs` in the template's `context`."""
        if type(obj) is BuiltinMethodType and type(obj.__self__) is str and obj.__name__ == "split":
            kwargs.pop("_loop_vars", None)
            kwargs.pop("_block_vars", None)
            return obj(*args, **kwargs)
        return super().call(context, obj, *args, **kwargs)


def group_by_relation(hints: list[str]) -> list[str]:
    """Merge the `hints` of the form "relation: value" into one "relation: a, b" for each relation.

    Relations and values keep their order. Other hints, such as GLRec's paths, stay as they are.
    """
    groups: dict[str | int, list[str]] = {}
    for index, hint in enumerate(hints):
        relation, separator, value = hint.partition(": ")
        if not separator or has_placeholders(hint):
            groups[index] = [hint]
        elif relation in groups:
            groups[relation].append(value)
        else:
            groups[relation] = [hint]
    return list(map(", ".join, groups.values()))


def _load_template(
    path: Path, config_key: str, render_sample: Callable[[jinja2.Template], str]
) -> jinja2.Template:
    """Load `path`, and check it with `render_sample`, which renders a candidate called TITLE."""
    environment = _PromptEnvironment(undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["group_by_relation"] = group_by_relation
    try:
        template = environment.from_string(path.read_text(encoding="utf-8-sig"))
        template.globals = dict(template.globals)  # each rendering copies it, and a ChainMap slowly
        text = render_sample(template)
    except (jinja2.TemplateError, UnicodeDecodeError, AttributeError, TypeError) as error:
        raise UserError(f"{config_key}: {path} cannot be rendered: {error}") from None
    if "TITLE" not in text:
        raise UserError(f"{config_key}: {path} does not print the candidates' titles")
    return template


class Template:
    """The prompt of a generative model, and the form of its answer.

    The answer is the title. If the template prints the candidates' letters, it is "B) title". If
    it also sets `answer = "letter"`, it is the letter alone.
    """

    def __init__(self, path: Path) -> None:
        candidates = [{"letter": "\0", "title": "TITLE", "hints": ["c"]}]
        sample = {"history": ["a"], "preferences": ["b"], "candidates": candidates}
        self._template = _load_template(path, "llm.template", lambda jinja: jinja.render(sample))
        module = self._template.make_module(sample)
        self.prints_letters = "\0" in str(module)
        self.answers_with_letter = getattr(module, "answer", None) == "letter"
        if self.answers_with_letter and not self.prints_letters:
            raise UserError(
                f'llm.template: {path} sets answer = "letter", but does not print the '
                "candidates' letters"
            )

    def format_answers(self, titles: list[str], letters: str = ascii_uppercase) -> list[str]:
        """Return the answer that names each of `titles`, which have the first of `letters`."""
        letters = letters[: len(titles)]
        if self.answers_with_letter:
            return list(letters)
        if self.prints_letters:
            return [f"{letter}) {title}" for letter, title in zip(letters, titles, strict=True)]
        return titles

    def render(
        self,
        history: list[str],
        preferences: list[str],
        candidates: list[Candidate],
        letters: str = ascii_uppercase,
    ) -> str:
        """Return the prompt for the titles in `history`, the user's hints and the `candidates`.

        The candidates get the first of `letters`.
        """
        lettered = [
            {**candidate, "letter": letters[index]} for index, candidate in enumerate(candidates)
        ]
        return self._template.render(
            history=history, preferences=_HintList(preferences), candidates=lettered
        ).strip()


class BranchTemplate:
    """A file with the macros `user(history)` and `candidate(title, hints)`."""

    def __init__(self, path: Path) -> None:
        def render_sample(template: Any) -> str:
            return template.module.user(["a"]) + template.module.candidate("TITLE", ["b"])

        self._macros: Any = _load_template(path, "plus.template", render_sample).module

    def render_user(self, history: list[str]) -> str:
        """Return the text that all branches share, from the titles in `history`."""
        return self._macros.user(history).strip()

    def render_candidate(self, title: str, hints: list[str]) -> str:
        """Return the branch of the candidate with this `title` and these `hints`."""
        return self._macros.candidate(title, hints).strip()
