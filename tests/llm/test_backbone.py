import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import torch
from transformers import LlamaConfig

from pidlr.config import Compute, FinetuningConfig, Numerics
from pidlr.errors import UserError
from pidlr.llm import backbone as backbone_module
from pidlr.llm.backbone import choose_dtype, load_backbone
from pidlr.llm.cost import GIB, ModelDimensions, needs_checkpointing
from pidlr.llm.engine import Engine
from pidlr.llm.generation import GenerationRequest, generate
from pidlr.llm.training import compute_mean_loss, finetune, iter_answer_losses
from tests.llm.reference import make_adapted_engine, make_examples
from tests.synthetic import make_tiny_model

LLAMA_3_8B = LlamaConfig(vocab_size=128256, intermediate_size=14336, num_key_value_heads=8)


def test_memory_estimate_for_llama_3_selects_checkpointing_or_rejects():
    dimensions = ModelDimensions.from_config(LLAMA_3_8B)
    assert dimensions.parameter_count == 8_030_261_248  # the model card's count
    assert not needs_checkpointing(dimensions, 4000, 2, nf4=False, free_bytes=78 * GIB)
    assert needs_checkpointing(dimensions, 4000, 2, nf4=False, free_bytes=30 * GIB)
    assert needs_checkpointing(dimensions, 4000, 2, nf4=True, free_bytes=22 * GIB)
    with pytest.raises(UserError, match=r"15\.0 for its weights.*Set llm\.quantization to nf4"):
        needs_checkpointing(dimensions, 4000, 2, nf4=False, free_bytes=16 * GIB)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_activation_estimate_bounds_the_saved_tensors(dtype):
    model = make_tiny_model(num_hidden_layers=16, hidden_size=256, intermediate_size=896).to(dtype)
    dimensions = ModelDimensions.from_config(model.config)
    engine = make_adapted_engine(model).train()
    saved_bytes = {}
    weight_pointers = {weight.untyped_storage().data_ptr() for weight in engine.parameters()}

    def record_tensor(tensor):
        if tensor.untyped_storage().data_ptr() not in weight_pointers:
            saved_bytes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    examples = make_examples(2, max_length=600)
    with torch.autograd.graph.saved_tensors_hooks(record_tensor, lambda tensor: tensor):
        next(iter_answer_losses(engine, examples, 9999))
    estimate = dimensions.estimate_activation_bytes(sum(map(len, examples)), dtype.itemsize, False)
    assert 0.5 * estimate < sum(saved_bytes.values()) < estimate


def test_excess_length_or_memory_is_rejected_before_loading(backbone, monkeypatch):
    with pytest.raises(UserError, match=r"context length of .* is 2048"):
        load_backbone(backbone, Numerics(), Compute(), max_length=3000)
    monkeypatch.setattr(backbone_module, "get_free_bytes", lambda device: 1000)
    monkeypatch.setattr(backbone_module, "get_auto_class", None)
    with pytest.raises(UserError, match="is free"):
        load_backbone(backbone, Numerics(), Compute(), max_length=100)


def test_checkpointing_is_disabled_with_enough_memory_unless_requested(backbone):
    assert not load_backbone(backbone, Numerics(), Compute(), 100).model.is_activation_checkpointing
    compute = Compute(gradient_checkpointing=True)
    assert load_backbone(backbone, Numerics(), compute, 100).model.is_activation_checkpointing


def test_auto_precision_follows_cpu_capabilities(monkeypatch):
    cpu = torch.device("cpu")
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    assert (choose_dtype("auto", cpu), choose_dtype("fp32", cpu)) == (torch.bfloat16, torch.float32)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx2": True})
    assert (choose_dtype("auto", cpu), choose_dtype("bf16", cpu)) == (torch.float32, torch.bfloat16)


def test_qlora_trains_saves_and_generates(backbone, tmp_path):
    def load_quantized_model():
        numerics = Numerics(precision="fp32", quantization="nf4")
        return load_backbone(backbone, numerics, Compute(), 100).model

    engine = make_adapted_engine(load_quantized_model())
    examples = make_examples(4)
    assert sum(weight.dtype == torch.uint8 for weight in engine.parameters()) == 2 * 7
    initial_loss = compute_mean_loss(engine, examples, 100)
    finetune(
        engine, examples, [], FinetuningConfig(learning_rate=0.01, epochs=10, batch_size=4), 0, 100
    )
    assert compute_mean_loss(engine, examples, 100) < 0.7 * initial_loss
    engine.save_adapter(tmp_path)
    loaded = Engine(load_quantized_model())
    requests = [GenerationRequest(example.prompt, 4) for example in examples]
    loaded.load_adapter(tmp_path)
    assert generate(loaded, requests, {1}, 99, 99) == generate(engine, requests, {1}, 99, 99)


class GatedHubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(403)
        self.send_header("X-Error-Code", "GatedRepo")
        self.end_headers()

    do_HEAD = do_GET


def test_gated_model_error_explains_how_to_get_access(tmp_path):
    code = "from pidlr.llm import hub; hub.fetch_pretrained('maker/model', 'main', 'tokenizer')"
    with HTTPServer(("127.0.0.1", 0), GatedHubHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        hub_environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_OFFLINE": "0",
        }
        command = [sys.executable, "-c", code]
        result = subprocess.run(
            command, env=os.environ | hub_environment, capture_output=True, text=True
        )
        server.shutdown()
    assert "maker/model is gated" in result.stderr
    assert "hf auth login" in result.stderr


def test_num_layers_loads_only_the_first_layers(backbone):
    model = load_backbone(backbone, Numerics(precision="fp32"), Compute(), 100, num_layers=1).model
    (layer,) = model.get_decoder().layers
    expected = make_tiny_model().get_decoder().layers[0]
    torch.testing.assert_close(layer.state_dict(), expected.state_dict(), check_device=False)
    with pytest.raises(UserError, match=r"llm\.num_layers is 3.*only 2 layers"):
        load_backbone(backbone, Numerics(), Compute(), 100, num_layers=3)
