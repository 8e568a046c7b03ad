import pytest
import torch
from pydantic import ValidationError

from pidlr.config import Compute, Numerics
from pidlr.errors import UserError
from pidlr.llm import backbone as backbone_module
from pidlr.llm import int8
from pidlr.llm.backbone import load_backbone
from pidlr.llm.engine import Engine
from pidlr.llm.int8 import Int8Matrix, _build_hadamard_matrix, has_int8_kernel
from pidlr.llm.training import compute_mean_loss
from tests.llm.reference import get_gradients, make_adapted_engine, make_examples
from tests.synthetic import make_tiny_model

pytestmark = pytest.mark.skipif(
    not has_int8_kernel(torch.device("cpu")), reason="needs an x86 CPU with AVX2"
)


def compute_relative_errors(actual, expected):
    return (actual - expected).norm(dim=-1) / expected.norm(dim=-1)


def test_product_does_not_saturate_when_all_integers_are_at_their_limit():
    rotation = _build_hadamard_matrix(32)
    rotated = torch.tensor([[1.0], [-1.0]]).expand(2, 256)
    rows = (rotated.reshape(-1, 32) @ rotation).view(2, 256)
    expected = torch.tensor([[256.0, -256.0], [-256.0, 256.0]])
    torch.testing.assert_close(Int8Matrix(rows).multiply_rows(rows), expected)


def test_rotation_reduces_the_error_that_outlier_channels_cause(monkeypatch):
    torch.manual_seed(0)
    weight = torch.randn(48, 96)
    rows = torch.randn(20, 96)
    weight[:, 5] *= 30
    rows[:, 70] *= 30

    def compute_error():
        return (Int8Matrix(weight).multiply_rows(rows) - rows @ weight.T).norm()

    rotated_error = compute_error()
    monkeypatch.setattr(int8, "MAX_ROTATION_SIZE", 1)
    assert rotated_error < 0.4 * compute_error()


@pytest.mark.parametrize("input_size", [7, 24, 96])
def test_each_row_is_quantized_independently_of_the_others(input_size):
    torch.manual_seed(0)
    weight = torch.randn(40, input_size)
    rows = torch.randn(9, input_size) * torch.logspace(-8, 8, 9)[:, None]
    matrix = Int8Matrix(weight)
    output = matrix.multiply_rows(torch.cat([rows, torch.zeros(1, input_size)]))
    assert compute_relative_errors(output[:-1], rows @ weight.T).max() < 0.03
    assert not output[-1].any()
    assert matrix.multiply_rows(rows[:0]).shape == (0, 40)
    assert matrix.multiply_rows(rows[:1] * torch.nan).isnan().all()


@pytest.mark.parametrize("options", [{}, {"dropout": 1e-9}, {"targets": ["q_proj", "v_proj"]}])
def test_loss_and_gradients_are_close_to_fp32_and_the_adapter_reloads(options, tmp_path):
    examples = make_examples(4)
    losses = []
    grads = []
    for use_int8 in (False, True):
        engine = make_adapted_engine(make_tiny_model("qwen2"), use_int8=use_int8, **options)
        losses.append(compute_mean_loss(engine.train(), examples, 400))
        grads.append(torch.cat([grad.flatten() for grad in get_gradients(engine).values()]))
    assert 1e-3 < compute_relative_errors(grads[1], grads[0]) < 0.15
    engine.save_adapter(tmp_path)
    loaded = Engine(make_tiny_model("qwen2"), use_int8=True)
    loaded.load_adapter(tmp_path)
    for loss in (losses[1], compute_mean_loss(loaded, examples, 400)):
        assert loss.item() == pytest.approx(losses[0].item(), rel=0.01)


def test_int8_is_rejected_with_bf16_or_without_a_kernel(backbone, monkeypatch):
    with pytest.raises(ValidationError, match="requires precision auto or fp32"):
        Numerics(precision="bf16", quantization="int8")
    monkeypatch.setattr(backbone_module, "select_device", lambda: torch.device("cuda"))
    with pytest.raises(UserError, match="only on an x86 CPU"):
        load_backbone(backbone, Numerics(quantization="int8"), Compute(), 100)
