"""nn.LSTM, nn.GRU and nn.RNN stay whole, for any length."""

import pytest
import torch
from torch import nn

import tombac

LAYERS = {
    "lstm": lambda: nn.LSTM(6, 8, 2, bidirectional=True, proj_size=5),
    "gru": lambda: nn.GRU(6, 7, 2, batch_first=True),
    "rnn": lambda: nn.RNN(6, 4, nonlinearity="relu", bias=False, bidirectional=True),
}
pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections", "ignore:The tensor attrib")


def assert_same(results, expected):
    for got, wanted in zip(results, torch.utils._pytree.tree_leaves(expected), strict=True):
        torch.testing.assert_close(torch.as_tensor(got.numpy()), wanted)


@pytest.mark.parametrize("name", LAYERS)
@torch.no_grad()
def test_exported_for_any_length(name, device, tmp_path):
    layer, sizes = LAYERS[name]().eval(), dict(enumerate(torch.export.dims("a", "b")))
    with tombac.open_lengths():
        exported = torch.export.export(layer, (torch.randn(4, 3, 6),), dynamic_shapes=[sizes])
    tombac.compile(exported, device).save(tmp_path / "layer.tombac")
    model = tombac.compile(tmp_path / "layer.tombac", device)
    for shape in (2, 9, 6), (300, 2, 6):
        x = torch.randn(shape)
        assert_same(model(tombac.asarray(x, device=device)), layer(x))
    assert "recurrent" in model.describe("plan")


def test_compiled_with_a_state(compile_):
    layer = nn.LSTM(6, 8, batch_first=True).eval()
    compiled = compile_(layer, dynamic=True)
    state = torch.randn(1, 2, 8), torch.randn(1, 2, 8)
    with torch._dynamo.config.patch(allow_rnn=True, error_on_recompile=True), tombac.open_lengths():
        for length in 5, 200:
            x = torch.randn(2, length, 6)
            torch.testing.assert_close(compiled(x, state), layer(x, state))


@torch.no_grad()
def test_the_function():
    layer, x = nn.LSTM(6, 8), torch.randn(9, 3, 6)
    lengths = torch.tensor([4, 9, 1])
    y, state = layer(nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=False))
    results = tombac.recurrent("lstm", x, *(w[None] for w in layer.parameters()), lengths=lengths)
    assert_same(results, (nn.utils.rnn.pad_packed_sequence(y)[0], state))
