"""A converted decoder layer needs less memory than it does in BF16, eager or compiled."""

import itertools

import pytest
import torch
import transformers

import octile
from octile._core import _launch, _program
from reference import BF16

# Qwen3-8B's widths and a microbatch of 4096 tokens, each a sixteenth as large, keep the proportion
# of weights to activations.
SIZES = {"hidden_size": 256, "intermediate_size": 768, "num_attention_heads": 2, "head_dim": 128}
TOKENS = 256


@pytest.fixture(autouse=True)
def _no_launches(monkeypatch):
    """Only the allocations matter. A launcher keeps the function that it was made with."""
    monkeypatch.setattr(_program.Program, "_simulate", lambda *_: None)
    for table in (_launch.tables, _launch.tapes):
        table.clear()
    yield
    for table in (_launch.tables, _launch.tapes):
        table.clear()


class Layers:
    def __init__(self, count, is_converted, backend=None):
        config = transformers.Qwen3Config(
            num_hidden_layers=count, num_key_value_heads=1, vocab_size=8, **SIZES
        )
        self.model = transformers.AutoModel.from_config(config, dtype=BF16)
        if is_converted:
            octile.convert(self.model, verbose=False)
        for layer in self.model.layers if backend else ():
            layer.compile(fullgraph=True, backend=backend)
        self.x, self.d = torch.randn(2, 1, TOKENS, config.hidden_size, dtype=BF16)
        self.angles = self.model.rotary_emb(self.x, torch.arange(TOKENS)[None])

    def forward(self):
        y = self.x.detach().requires_grad_()
        for layer in self.model.layers:
            y = layer(y, position_embeddings=self.angles)
        return y

    def saved_bytes(self):
        """All that a backward pass keeps, but for the parameters themselves."""
        storages = set()

        def pack(tensor):
            storages.add(tensor.untyped_storage())
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
            self.forward()
        storages -= {parameter.untyped_storage() for parameter in self.model.parameters()}
        return sum(storage.nbytes() for storage in storages)

    def peak_bytes(self):
        """Of a later microbatch, above the parameters and their gradients."""
        self.forward().backward(self.d)
        with torch.profiler.profile(profile_memory=True, acc_events=True) as profile:
            self.forward().backward(self.d)
        events = [x for x in profile.profiler.kineto_results.events() if x.name() == "[memory]"]
        events.sort(key=lambda event: event.start_ns())
        return max(itertools.accumulate(event.nbytes() for event in events))


def test_less_is_saved_than_compiled_bf16_saves():
    """This backend divides the passes as Inductor does."""
    torch.compiler.reset()
    backend = "aot_eager_decomp_partition"
    least = min(Layers(1, False, each).saved_bytes() for each in (None, backend))
    for each in (None, backend):
        assert 0 < Layers(1, True, each).saved_bytes() < 0.7 * least


def test_the_peak_is_below_that_of_bf16():
    assert 0 < Layers(3, True).peak_bytes() < 0.7 * Layers(3, False).peak_bytes()
