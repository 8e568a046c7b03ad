"""Figure 5: two case studies of PIDLR for each data set, drawn as graphs."""

from textwrap import shorten

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pidlr.report.rows import Row
from pidlr.report.style import ACCENT_COLOUR, DEFAULT_COLOUR, TARGET_COLOUR

COLUMNS = ["dataset", "task", "case", "instance", "hit", "source", "item", "hint", "candidate"]
MAX_DRAWN_HINTS = 6
OWN_HISTORY_LABEL = "the user"
USER_LAYER, ITEM_LAYER, HINT_LAYER, CANDIDATE_LAYER = range(4)


def _link_hints_to_candidates(case: Row) -> list[Row]:
    """Return the user's hints in `case`, each with the titles of the `candidates` that share it.

    Hints shared with the target come first, then those shared with any candidate.
    """
    links = []
    for hint in case["hints"]:
        titles = [
            candidate["title"]
            for candidate in case["candidates"]
            if any(hint["text"] == other["text"] for other in candidate["hints"])
        ]
        links.append(hint | {"candidates": titles})
    return sorted(
        links, key=lambda link: (case["target"] not in link["candidates"], not link["candidates"])
    )


def select_case_studies(cases: list[Row]) -> list[tuple[str, Row]]:
    """Select one of `cases` for each hint origin, and return the (origin, case) pairs.

    In order of priority: the user and the target share a hint of that origin, PIDLR's answer is
    correct, and the case is not selected yet. Ties go to the earliest case.
    """
    studies: list[tuple[str, Row]] = []
    for origin in ("history", "collaborator"):
        priorities = []
        for case in cases:
            shares_hint = any(
                link["origin"] == origin and case["target"] in link["candidates"]
                for link in _link_hints_to_candidates(case)
            )
            is_unused = all(case is not selected for _, selected in studies)
            priorities.append((shares_hint, case["answers"][0]["hit"], is_unused))
        studies.append((origin, cases[priorities.index(max(priorities))]))
    return studies


def _select_links(origin: str, case: Row) -> list[Row]:
    """Return the links of `case` to draw. Up to half of the slots are reserved for `origin`."""
    links = _link_hints_to_candidates(case)
    preferred = [link for link in links if link["origin"] == origin][: MAX_DRAWN_HINTS // 2]
    return (preferred + [link for link in links if link not in preferred])[:MAX_DRAWN_HINTS]


def _format_source(link: Row) -> str:
    return OWN_HISTORY_LABEL if link["user"] is None else f"collaborator {link['user']}"


def list_edges(origin: str, case: Row) -> list[Row]:
    """Return the rows of `figure5.csv` for `case`: one for each drawn hint and its candidate.

    `origin` is the hint origin that the case was selected for.
    """
    labels = {column: case[column] for column in ("dataset", "task", "instance")}
    labels |= {"case": origin, "hit": case["answers"][0]["hit"]}
    edges = []
    for link in _select_links(origin, case):
        path = {"source": _format_source(link), "item": link["item"], "hint": link["text"]}
        edges += [labels | path | {"candidate": title} for title in link["candidates"] or [None]]
    return edges


def _draw_node(
    axes: Axes, position: tuple[int, float], label: str, *, is_hint: bool, is_target: bool
) -> None:
    text = shorten(label, 38, placeholder="…")
    colour = ACCENT_COLOUR if is_hint else DEFAULT_COLOUR
    if is_target:
        text += "\n(the target)"
        colour = TARGET_COLOUR
    box = {"boxstyle": "round", "facecolor": "white", "edgecolor": colour}
    axes.text(*position, text, ha="center", va="center", fontsize=7.5, bbox=box)


def _draw_case_study(axes: Axes, origin: str, case: Row) -> None:
    links = _select_links(origin, case)
    answer = case["answers"][0]
    interactions = [(OWN_HISTORY_LABEL, item) for item in case["history"][-3:]]
    interactions += [(_format_source(link), link["item"]) for link in links]
    interactions = list(dict.fromkeys(interactions))
    interactions.sort(key=lambda pair: (pair[0] != OWN_HISTORY_LABEL, pair[0]))
    linked_titles = {case["target"], answer["title"], *(*link["candidates"] for link in links)}
    titles = [candidate["title"] for candidate in case["candidates"]]
    layers = {
        "Users": [user for user, _ in interactions],
        "Their items": [item for _, item in interactions],
        "Hints": [link["text"] for link in links],
        "Candidates": [title for title in titles if title in linked_titles or len(titles) == 2],
    }
    positions = {}
    for layer, (heading, nodes) in enumerate(layers.items()):
        axes.text(layer, 1.03, heading, ha="center", weight="bold")
        nodes = list(dict.fromkeys(nodes))
        for index, node in enumerate(nodes):
            positions[layer, node] = (layer, 1 - (index + 0.5) / len(nodes))
            _draw_node(
                axes,
                positions[layer, node],
                node,
                is_hint=layer == HINT_LAYER,
                is_target=layer == CANDIDATE_LAYER and node == case["target"],
            )
    edges = [(USER_LAYER, user, item) for user, item in interactions]
    edges += [(ITEM_LAYER, link["item"], link["text"]) for link in links]
    edges += [(HINT_LAYER, link["text"], title) for link in links for title in link["candidates"]]
    for layer, source, destination in edges:
        coordinates = zip(positions[layer, source], positions[layer + 1, destination], strict=True)
        axes.plot(*coordinates, color="grey", linewidth=0.8, zorder=0)
    outcome = "correct" if answer["hit"] else "incorrect" if answer["title"] else "invalid"
    title = f"{case['dataset']}, user {case['user_id']}, hints of {origin} origin first. "
    axes.set_title(title + f"PIDLR's answer is {outcome}", pad=18, loc="left")
    axes.set(xlim=(-0.4, 3.5), ylim=(0, 1))
    axes.set_axis_off()


def draw_case_studies(studies: list[tuple[str, Row]]) -> Figure:
    """Return a figure with one panel for each (origin, case) pair in `studies`."""
    figure = Figure((10, 3.2 * len(studies)))
    for axes, (origin, case) in zip(figure.subplots(len(studies)), studies, strict=True):
        _draw_case_study(axes, origin, case)
    return figure
