import os

import pytest

# Set before the libraries are imported: no network, and one thread for each test process.
os.environ |= {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}

from tests.synthetic import generate_planted_rows, make_dataset, save_backbone


@pytest.fixture(scope="session")
def planted(tmp_path_factory):
    """A data set in which each user's items come from one attribute cluster."""
    return make_dataset(tmp_path_factory.mktemp("planted"), *generate_planted_rows())


@pytest.fixture(scope="session")
def noise(tmp_path_factory):
    """A data set with uniformly random interactions, on which every model is at chance."""
    return make_dataset(
        tmp_path_factory.mktemp("noise"), *generate_planted_rows(users=600, signal=False)
    )


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    """The directory of a tiny Llama model with random weights."""
    return save_backbone(tmp_path_factory.mktemp("backbone"))
