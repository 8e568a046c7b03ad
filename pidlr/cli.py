"""The `pidlr` command line. Each subcommand's module is imported only when it runs."""

import argparse
import sys
from importlib import import_module
from pathlib import Path
from typing import Any
lazy from importlib.metadata import version
lazy from ipaddress import ip_address

from pidlr.errors import UserError


def _parse_assignment(text: str) -> tuple[str, str]:
    name, separator, value = text.partition("=")
    if not separator:
        raise argparse.ArgumentTypeError(f"write {text!r} as NAME=VALUE, such as user_id=buyer")
    return name, value


def _parse_condition(text: str) -> tuple[str, str]:
    attribute, separator, value = text.partition("=")
    if not separator:
        raise argparse.ArgumentTypeError(f"write {text!r} as ATTRIBUTE=VALUE, such as genres=Drama")
    return attribute, value


def _parse_host(text: str) -> str:
    try:
        return "127.0.0.1" if text == "localhost" else str(ip_address(text))
    except ValueError as error:
        raise argparse.ArgumentTypeError(error) from None


def _parse_port(text: str) -> int:
    if not (text.isdecimal() and int(text) < 2**16):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to 65535")
    return int(text)


class _VersionAction(argparse.Action):
    """Like argparse's `version` action, but reads the package metadata only when invoked."""

    def __call__(self, parser: argparse.ArgumentParser, *args: object, **kwargs: object) -> None:
        print(f"pidlr {version('pidlr')}")
        parser.exit()


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("pidlr", description="Recommendations with reasons.")
    parser.add_argument(
        "--version", action=_VersionAction, nargs=0, help="show the version and exit"
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, description: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name, help=description, description=description, allow_abbrev=False
        )

    init = add_command("init", "Check your files, and write DIRECTORY/config.yaml for them.")
    init.add_argument("directory", type=Path, metavar="DIRECTORY")
    file_options: dict[str, Any] = {"type": Path, "metavar": "FILE"}
    init.add_argument(
        "--interactions",
        nargs="+",
        required=True,
        help="interactions: user, item, and optional timestamp and rating",
        **file_options,
    )
    init.add_argument("--items", help="items: id, title and attribute columns", **file_options)
    init.add_argument(
        "--triples", help="a knowledge graph: item_id, relation, attribute", **file_options
    )
    for split in ("validation", "test"):
        init.add_argument(f"--{split}", help=f"your own {split} events", **file_options)
    for option, metavar, description in (
        (
            "--columns",
            "ROLE=COLUMN",
            "the interactions' user_id, item_id, timestamp, rating, event_type, quantity and label "
            "columns: names, or 1-based numbers if there is no header",
        ),
        ("--item-columns", "ROLE=COLUMN", "the items' item_id and title columns"),
        ("--triple-columns", "ROLE=COLUMN", "the triples' item_id, relation and attribute columns"),
        ("--event-weights", "TYPE=WEIGHT", "0 ignores a type, and below 0 rejects the item"),
        ("--list-separators", "COLUMN=TEXT", "how to split an item column, or null for no split"),
    ):
        init.add_argument(
            option, type=_parse_assignment, nargs="+", metavar=metavar, help=description
        )
    for option, usage in (("--attributes", "attributes"), ("--text-columns", "descriptions")):
        init.add_argument(
            option, nargs="*", metavar="COLUMN", help=f"the only item columns to use as {usage}"
        )
    init.add_argument(
        "--min-rating", type=float, help="drop events with a lower rating (default: the midpoint)"
    )
    init.add_argument(
        "--k-core", type=int, metavar="K", help="keep users and items with at least K interactions"
    )
    init.add_argument("--time-format", metavar="PATTERN", help="such as '%%d/%%m/%%Y %%H:%%M'")
    init.add_argument("--order", choices=["timestamp", "rows"], help="what orders events in time")
    init.add_argument(
        "--repeats", choices=["auto", "keep", "first"], help="whether repeated events are kept"
    )
    for option, description in {
        "--encoding": "encoding of text files, such as cp1252 (default: UTF-8)",
        "--separator": "column separator, such as ::, tab or space (default: detected)",
        "--quoting": "standard, or none if quotes are ordinary text",
        "--member": "the sheet of a workbook, or the file in a zip archive",
    }.items():
        help_text = f"{description}. Write items=VALUE, and so on, for one file"
        init.add_argument(option, action="append", metavar="VALUE", help=help_text)

    run = add_command("run", "Run the workflow on ./config.yaml. Other arguments go to Snakemake.")
    run.add_argument(
        "--profile", help="a Snakemake profile directory, or `slurm` for the bundled one"
    )
    clean = add_command("clean", "Show the artifacts that the config no longer uses.")
    clean.add_argument("--delete", action="store_true", help="delete them")
    doctor = add_command("doctor", "Check the GPU or CPU, the LLM engine and the backbone's fit.")
    doctor.add_argument("--profile", help="check a cluster's GPU node, as in `pidlr run`")
    for subparser in (run, clean, doctor):
        subparser.add_argument("--config", "-C", nargs="+", default=[], metavar="KEY=VALUE")
        subparser.add_argument(
            "--configfile",
            "--configfiles",
            nargs="+",
            default=[],
            help="merged over ./config.yaml",
            **file_options,
        )
        subparser.add_argument(
            "--directory",
            "-d",
            type=Path,
            default=Path(),
            help="the working directory (default: ./)",
        )

    recommend = add_command("recommend", "Rank items with the exported recommender.")
    item_options: dict[str, Any] = {"nargs": "*", "action": "extend", "metavar": "ITEM"}
    recommend.add_argument(
        "--history", default=[], help="titles or ids, oldest first", **item_options
    )
    recommend.add_argument("--user", metavar="ID", help="start from this user's stored history")
    recommend.add_argument("--candidates", help="rank only these titles or ids", **item_options)
    recommend.add_argument(
        "--top", type=int, default=10, metavar="K", help="number of items to return"
    )
    recommend.add_argument("--json", action="store_true", help="print a JSON list")
    recommend.add_argument("--no-rerank", action="store_true", help="skip the LLM reranker")
    recommend.add_argument("--exclude", help="never return these titles or ids", **item_options)
    recommend.add_argument(
        "--where",
        type=_parse_condition,
        nargs="+",
        action="extend",
        default=[],
        metavar="ATTRIBUTE=VALUE",
        help="keep the items that have any listed value of every named attribute",
    )
    recommend.add_argument("--query", metavar="TEXT", help="a description of the items to find")
    recommend.add_argument(
        "--diversity", type=float, default=0.0, metavar="D", help="from 0 (the default) to 1"
    )
    recommend.add_argument(
        "--similar-to", metavar="ITEM", help="list the items most similar to this title or id"
    )

    serve = add_command("serve", "Serve the exported recommender over HTTP.")
    serve.add_argument(
        "--host",
        type=_parse_host,
        default="127.0.0.1",
        metavar="ADDRESS",
        help="the IP address to listen on (default: %(default)s). "
        "Any but loopback needs a token in $PIDLR_TOKEN",
    )
    serve.add_argument(
        "--port", type=_parse_port, default=8000, metavar="N", help="default: 8000; 0 is any port"
    )
    for subparser in (recommend, serve):
        subparser.add_argument(
            "--model",
            type=Path,
            default=Path("results/recommender"),
            metavar="DIRECTORY",
            help="the exported recommender (default: %(default)s)",
        )
        subparser.add_argument(
            "--text-encoder", help="override the path or Hub id of the sentence encoder"
        )
        subparser.add_argument(
            "--backbone", help="override the path or Hub id of the reranker's backbone"
        )
    return parser


def main() -> None:
    """Parse `sys.argv` and run the subcommand. User and OS errors exit without a traceback."""
    parser = _build_parser()
    options, extra_arguments = parser.parse_known_args()
    if extra_arguments and options.command != "run":
        unknown = " ".join(extra_arguments)
        parser.error(f"unknown arguments: {unknown}. See pidlr {options.command} --help")
    options.others = extra_arguments
    try:
        import_module(f"pidlr.commands.{options.command}").main(options)
    except (UserError, OSError) as error:
        sys.exit(f"Error: {error}")
