"""Train one RecBole model with its default settings. `baselines.py` runs this in RecBole's own
environment, in a directory that holds the training data and the candidates."""

import copy
import json
import runpy
import sys
import time
from pathlib import Path

import numpy as np
import torch
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.data.interaction import Interaction
from recbole.utils import get_model, get_trainer, init_seed

# Loaded by path, because the pidlr package needs a newer Python than RecBole supports.
HIT_RATIO_PATH = Path(__file__).parents[1] / "pidlr/models/hit_ratio.py"
estimate_hit_ratio = runpy.run_path(str(HIT_RATIO_PATH))["estimate_hit_ratio"]


class RecBoleModel:
    """RecBole's model `name` with its trainer, using `history_length` items of history."""

    def __init__(self, name: str, history_length: int) -> None:
        overrides = {
            "data_path": ".",
            "load_col": {"inter": ["user_id", "item_id", "timestamp"], "item": ["item_id"]},
            "eval_args": {"split": {"RS": [1, 0, 0]}, "order": "TO"},
            "MAX_ITEM_LIST_LENGTH": history_length,
        }
        if name in ("GRU4Rec", "Caser", "SASRec"):
            overrides["train_neg_sample_args"] = None  # their default loss is a full softmax
        self.name = name
        self.config = Config(name, "split", config_dict=overrides)
        init_seed(self.config["seed"], reproducibility=False)
        dataset = create_dataset(self.config)
        self.loader = data_preparation(self.config, dataset)[0]
        self.model = get_model(name)(self.config, self.loader._dataset).to(self.config["device"])
        self.trainer = get_trainer(self.config["MODEL_TYPE"], name)(self.config, self.model)
        self.users, items = (
            dataset.token2id(field, [str(index) for index in range(dataset.num(field) - 1)])
            for field in ("user_id", "item_id")
        )
        self.items = np.append(items, 0)  # padding is pidlr's last index and RecBole's index 0

    @torch.no_grad()
    def score(self, users: np.ndarray, history: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """Return the scores of `candidates` for `users` and `history`, all in pidlr's indices."""
        self.model.eval()
        users = self.users[users]
        history = self.items[history]
        candidates = self.items[candidates]
        if self.name == "NeuMF":  # it has no full_sort_predict
            pairs = {"user_id": users.repeat(candidates.shape[1]), "item_id": candidates.ravel()}
            scores = self.model.predict(Interaction(pairs).to(self.config["device"]))
            return scores.view(candidates.shape).cpu().numpy()
        padded_right = np.take_along_axis(history, np.argsort(history == 0, 1, "stable"), 1)
        inputs = {
            "user_id": users,
            "item_id_list": padded_right,
            "item_length": (history > 0).sum(1),
        }
        scores = self.model.full_sort_predict(Interaction(inputs).to(self.config["device"]))
        return np.take_along_axis(scores.view(len(users), -1).cpu().numpy(), candidates, 1)


def main(output: Path) -> None:
    """Train a model and write its results to `output`: MODEL.json or MODEL-EPOCHS.json."""
    name, _, epochs = output.stem.partition("-")
    validation, test = (dict(np.load(f"{split}.npz")) for split in ("validation", "test"))
    peer = RecBoleModel(name, test["history"].shape[1])
    seconds = []
    scores = []
    for epoch in range(int(epochs or peer.config["epochs"])):
        start = time.perf_counter()
        peer.trainer._train_epoch(peer.loader, epoch)
        seconds.append(time.perf_counter() - start)
        scores.append(estimate_hit_ratio(peer.score(**validation), 19))
        print(f"{name}, epoch {epoch + 1}: {scores[-1]:.4f}, {seconds[-1]:.1f} s", flush=True)
        if np.argmax(scores) == epoch:
            best_weights = copy.deepcopy(peer.model.state_dict())
        if epoch - np.argmax(scores) > peer.config["stopping_step"]:
            break
    peer.model.load_state_dict(best_weights)
    peer.model.restore_user_e = None  # LightGCN caches its last propagation
    choices = peer.score(**test).argmax(1).tolist()
    result = {"seconds": seconds, "scores": scores, "choices": choices}
    output.write_text(json.dumps(result))


if __name__ == "__main__":
    main(Path(sys.argv.pop()))  # RecBole reads the command line too
