"""PyTorch's branches and loops, which become those of the plan."""

import pickle

import pytest
import torch
from torch import nn
from torch._higher_order_ops.map import map as map_rows
from torch._higher_order_ops.scan import scan

import tombac


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def forward(self, x):
        def step(h, row):
            h = torch.cond(row.sum() > 0, self.layer, torch.cos, (h + row,))
            return h, h * 2

        def add_row(i, total):
            index = i.item()
            torch._check(index >= 0)
            torch._check(index < x.shape[0])
            return i + 1, total + x[index].unsqueeze(0)[0]

        first, zero = x[0].clone(), torch.zeros((), dtype=torch.int64, device=x.device)
        return (
            *scan(step, first, x, reverse=True),
            map_rows(lambda row, other: row * other, x, first),
            torch.while_loop(lambda i, _: i < x.shape[0], add_row, (zero, first))[1],
            torch.while_loop(lambda i, _: i < 300, lambda i, h: (i + 1, h + i), (0, first))[1],
            torch.while_loop(lambda h: h.max() < 99, lambda h: (h.abs() * 2,), (first,))[0],
        )


@pytest.fixture(scope="module")
def everything():
    """The module, and inputs with what it gives for them. Eager mode is slow to trace it."""
    module = Everything().eval().requires_grad_(False)
    x = torch.randn(6, 4)
    program = torch.export.export(module, (x,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    return program, [(x, program.module()(x)) for x in (x, torch.randn(9, 4))]


def assert_gives(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        torch.testing.assert_close(torch.from_dlpack(result).cpu(), wanted)


@pytest.mark.many_kernels
def test_an_exported_program_is_saved_and_pickled(everything, device, tmp_path):
    program, cases = everything
    model = tombac.compile(program, device)
    model.save(tmp_path / "m.tombac")
    for copy in (
        model,
        tombac.compile(tmp_path / "m.tombac", device),
        pickle.loads(pickle.dumps(model)),
    ):
        for x, expected in cases:
            assert_gives(copy(x), expected)
        assert copy.stats()["plans"] == len(cases)
        assert copy.describe("plan").count(" trips\n") == 4


def test_torch_compile_leaves_nothing_to_pytorch(compile_, home):
    layer = nn.Linear(4, 4).to(home).requires_grad_(False)

    def function(x):
        def body(h):
            return (torch.cond(h.sum() > 0, layer, torch.cos, (h,)).abs() + h,)

        return torch.while_loop(lambda h: h.max() < 9, body, (x,))[0]

    fast = compile_(function)
    for x in torch.ones(2, 4, device=home), -torch.ones(2, 4, device=home):
        expected = x
        while expected.max() < 9:
            expected = (layer if expected.sum() > 0 else torch.cos)(expected).abs() + expected
        torch.testing.assert_close(fast(x), expected)


def test_a_check_on_an_index_holds_in_a_loop():
    class Walk(nn.Module):
        def forward(self, x, start):
            def body(i, total):
                index = i.item()
                torch._check(index >= 0)
                torch._check(index < 3)
                return i + 1, total + x[index]

            return torch.while_loop(lambda i, _: i < 3, body, (start, x[0].clone()))[1]

    x = torch.tensor([1.0, 2, 4])
    model = tombac.compile(torch.export.export(Walk(), (x, torch.tensor(0))), "cpu")
    assert model(x, torch.tensor(1))[0].tolist() == 7
    with pytest.raises(IndexError, match=">= 0"):
        model(x, torch.tensor(-1))
