"""What `pidlr init` infers from the files and writes to the config."""

import random
import sys

import pytest
import yaml

from pidlr import cli
from pidlr.commands.init import choose_rating_threshold
from pidlr.config.settings import merge_configs
from pidlr.pipeline.planning.targets import Planner
from pidlr.runtime.files import REPOSITORY_ROOT


@pytest.fixture
def run_init(tmp_path, monkeypatch):
    def run(header, rows, *arguments):
        lines = [header, *(",".join(map(str, row)) for row in rows)]
        (tmp_path / "events.csv").write_text("\n".join(lines))
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(
            sys, "argv", ["pidlr", "init", ".", "--interactions", "events.csv", *arguments]
        )
        cli.main()
        config = yaml.safe_load((tmp_path / "config.yaml").read_text())
        defaults = yaml.safe_load((REPOSITORY_ROOT / "config" / "config.yaml").read_text())
        Planner(merge_configs(defaults, config))
        (source,) = config["sources"].values()
        return config, source

    return run


def test_shop_log_gets_weights_a_time_split_and_the_frequency_baseline(run_init):
    rng = random.Random(0)
    actions = ["view"] * 6 + ["purchase", "no", "return"]
    rows = [
        (rng.randrange(200), rng.randrange(60), time, rng.choice(actions)) for time in range(4000)
    ]
    config, source = run_init("user,item,time,action", rows)
    assert source["event_weights"] == {"view": 1, "purchase": 3, "no": 1, "return": -1}
    assert config["protocol"] == {"split": "time"}
    assert "user_frequency" in config["models"]


def test_small_rating_log_gets_a_threshold_and_a_user_split(run_init, capsys):
    rows = [(user, user + step, step, 1 + step % 5) for user in range(20) for step in range(10)]
    options = ["--encoding", "cp1252", "--encoding", "items=utf-8"]
    config, source = run_init("user,item,time,stars", rows, *options)
    assert source["min_rating"] == 3
    assert source["encoding"] == {"interactions": "cp1252", "items": "utf-8", "triples": "cp1252"}
    assert config["protocol"] == {"split": "user"}
    assert "user_frequency" not in config["models"]
    output = capsys.readouterr().out
    assert "set min_rating to 3" in output
    assert "left out 80 interactions below min_rating" in output


def test_own_test_file_gets_the_given_split(run_init, tmp_path):
    (tmp_path / "test.csv").write_text("user,item\n0,9\n1,0\n")
    rows = [(user, user + step) for user in range(9) for step in range(4)]
    config, _ = run_init("user,item", rows, "--test", "test.csv")
    assert config["protocol"] == {"split": "given"}


def test_log_without_unseen_items_is_refused(run_init, tmp_path):
    with pytest.raises(SystemExit, match="no other item to rank"):
        run_init("user,item", [(user, item) for user in range(5) for item in range(4)])
    assert not (tmp_path / "config.yaml").exists()


@pytest.mark.parametrize(
    ("lowest", "highest", "expected"),
    [
        (0.5, 5, 3),
        (1, 10, 5),
        (0, 1, 0.5),
        (-10, 10, 0),
        (4, 5, None),
        (1, 1, None),
        (1, 900, None),
    ],
)
def test_rating_threshold_is_the_midpoint_of_the_scale(lowest, highest, expected):
    assert choose_rating_threshold(lowest, highest) == expected
