"""Measure the recommender's latency over HTTP, and its batch throughput beside item-item models.

python benchmarks/serving.py latency [--items 100000]
python benchmarks/serving.py batch [--ease]

The export and the peers' environments are built by the first run, and kept. Each request is a known
user's top 10. pidlr returns reasons, and the peers do not.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import torch
from harness import create_peer_environment
from serving_export import build_export

from pidlr import Recommender
from pidlr.runtime.files import REPOSITORY_ROOT

WORK_DIRECTORY = REPOSITORY_ROOT / "results" / "benchmarks" / "serving"
COMMAND = Path(sys.executable).with_name("pidlr")
WARM_UP_COUNT = 20
REQUEST_COUNT = 1000
BATCH_USER_COUNT = 2000
SINGLE_THREAD = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL", "RAYON", "LK")}
# RecTools installs its own fork of implicit, and so has its own environment.
PEER_ENVIRONMENTS = {
    "rectools": ("rectools", ["rectools==0.19.0", "pyarrow<21"]),
    "lenskit": ("lenskit", ["lenskit==2025.8.1", "implicit==0.7.3"]),
    "implicit": ("lenskit", ["lenskit==2025.8.1", "implicit==0.7.3"]),
}


def measure_latency(directory: Path) -> dict[str, float]:
    """Return the latency of `pidlr serve` on `directory` for one client, and the command's time."""
    user_ids = Recommender.load(directory).user_ids[: WARM_UP_COUNT + REQUEST_COUNT]
    command = [COMMAND, "serve", "--model", directory, "--port=0"]
    seconds = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            connection = HTTPConnection(server.stdout.readline().strip().rpartition("/")[2])
            for user_id in user_ids:
                start = time.perf_counter()
                body = json.dumps({"user": user_id}).encode()
                connection.request("POST", "/recommend", body, {"Content-Type": "application/json"})
                items = json.load(connection.getresponse())
                seconds.append(time.perf_counter() - start)
                assert len(items) == 10, items
        finally:
            server.terminate()
    median, p99 = 1000 * np.quantile(seconds[WARM_UP_COUNT:], [0.5, 0.99])
    start = time.perf_counter()
    command = [COMMAND, "recommend", "--model", directory, "--user", user_ids[0]]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return {"median_ms": median, "p99_ms": p99, "command_seconds": time.perf_counter() - start}


def measure_throughput(directory: Path) -> float:
    """Return the users that the export in `directory` serves in a second of one core."""
    torch.set_num_threads(1)
    recommender = Recommender.load(directory)
    user_ids = recommender.user_ids[:BATCH_USER_COUNT]
    recommender.recommend(user=user_ids[0])
    start = time.process_time()
    row_count = sum(map(len, recommender.recommend_users(user_ids)))
    assert row_count == 10 * len(user_ids)
    return len(user_ids) / (time.process_time() - start)


def measure_peers(directory: Path, include_ease: bool) -> dict[str, float]:
    """Return each peer model's throughput on the interactions of the export in `directory`."""
    results = {}
    for peer, (environment, requirements) in PEER_ENVIRONMENTS.items():
        python = create_peer_environment(WORK_DIRECTORY / environment, requirements)
        command = [python, "-W", "ignore", Path(__file__).with_name("serving_peers.py"), peer]
        command += [directory, str(BATCH_USER_COUNT), *(["--ease"] if include_ease else [])]
        results |= json.loads(subprocess.check_output(command, env=os.environ | SINGLE_THREAD))
    return results


def main() -> None:
    """Build the export, run one benchmark, and print its results as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=["latency", "batch"])
    parser.add_argument("--items", type=int, default=10_000)
    parser.add_argument("--ease", action="store_true", help="add the peers' EASE: minutes to fit")
    options = parser.parse_args()
    directory = WORK_DIRECTORY / str(options.items)
    build_export(directory, options.items)
    if options.benchmark == "latency":
        results = measure_latency(directory)
    else:
        results = {"pidlr": measure_throughput(directory)} | measure_peers(directory, options.ease)
    print(json.dumps({name: round(float(value), 1) for name, value in results.items()}, indent=1))


if __name__ == "__main__":
    main()
