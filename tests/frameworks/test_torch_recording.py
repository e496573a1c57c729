"""Programs with open dimensions are recorded once. C then builds them for each shape."""

import pickle

import numpy as np
import pytest
import torch
from test_torch_ops import Family
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

import tombac
from tombac._torch.program import Program

AUTO = torch.export.Dim.AUTO


@pytest.fixture
def builds(monkeypatch):
    """Has an item for each graph that Python builds."""
    counted, build = [], Program.replay
    monkeypatch.setattr(Program, "replay", lambda *x: counted.append(1) or build(*x))
    return counted


def compiled(cases, *inputs):
    sizes = tuple(
        dict.fromkeys(range(x.ndim), AUTO) if torch.is_tensor(x) else AUTO for x in inputs
    )
    return tombac.compile(torch.export.export(Family(cases), inputs, dynamic_shapes=(sizes,)))


def reopened(model, folder):
    model.save(folder / "m.tombac")
    return tombac.compile(folder / "m.tombac")


def check(model, cases, *inputs):
    results = model(*(x.numpy() if torch.is_tensor(x) else x for x in inputs))
    for result, expected in zip(results, cases(*inputs), strict=True):
        assert_close(torch.from_numpy(result), torch.as_tensor(expected))


def by_sizes(x):
    rows, columns = x.shape
    changed = x.clone()
    changed[1:, -1] = 5
    changed[torch.arange(rows)] *= x[:, :1]
    yield from (changed, x.roll(3, 1), x.diagonal(), x.flip(0)[::2], x[-1], x.var(1, correction=0))
    yield torch.cat([x[0], torch.arange(2, 3 * columns, 2) / rows])
    yield torch.ones(rows, rows).tril() @ x * columns**-0.5
    yield F.interpolate(x[None, None], size=(rows + 2, columns * 2), mode="bilinear")
    yield F.avg_pool1d(x, 2, padding=1)
    yield F.layer_norm(x, [columns]).gather(1, x.argsort(1))
    yield torch.view_as_real(torch.fft.rfft(x))
    yield from (x.masked_fill(x > 0, rows), x.median(1).values, rows * columns)


def test_a_file_serves_shapes_that_no_run_has_met(builds, tmp_path):
    model = compiled(by_sizes, torch.randn(5, 7))
    loaded = reopened(model, tmp_path)
    for shape in (5, 7), (3, 4), (9, 33):
        x = torch.randn(shape)
        check(model, by_sizes, x)
        check(loaded, by_sizes, x)
    assert len(builds) == 1
    check(pickle.loads(pickle.dumps(model)), by_sizes, x)


def by_data(x, count):
    yield x[x > 0] * 2
    yield F.pad(x, (0, count))


def test_sizes_may_come_from_data(builds, tmp_path):
    model = compiled(by_data, torch.randn(5), 3)
    with pytest.raises(NotImplementedError, match="run it first"):
        model.save(tmp_path / "m.tombac")
    check(model, by_data, torch.randn(6), 2)
    loaded, count = reopened(model, tmp_path), len(builds)
    for length in 4, 9, 9:
        check(model, by_data, torch.randn(length), length // 2)
        check(loaded, by_data, torch.randn(length), length // 2)
    assert len(builds) == count


def shrinking(x):
    yield x[x > 0].sum()
    yield x.sum(0, keepdim=True).expand(x.shape).squeeze(0).sum(0)


def test_each_branch_on_a_size_is_recorded_when_it_is_met(builds, tmp_path):
    model = compiled(shrinking, torch.randn(5, 7))
    check(model, shrinking, torch.randn(3, 4))
    with pytest.raises(ValueError, match="not saved for inputs of these shapes"):
        reopened(model, tmp_path)(np.ones((1, 4), np.float32))
    x = torch.randn(1, 4)
    for _ in range(2):
        check(model, shrinking, x)
    loaded, count = reopened(model, tmp_path), len(builds)
    for shape in (1, 9), (8, 2), (1, 4):
        check(model, shrinking, torch.randn(shape))
        check(loaded, shrinking, torch.randn(shape))
    assert len(builds) == count


def with_a_table(x):
    yield F.pdist(x[:, None])


def test_a_table_for_each_size_is_saved_for_a_range(tmp_path):
    model = compiled(with_a_table, torch.randn(5))
    model.prepare_ranges({f"{model.inputs[0].name}.0": range(3, 80)})
    loaded = reopened(model, tmp_path)
    for length in 3, 41, 79:
        check(loaded, with_a_table, torch.randn(length))
    with pytest.raises(ValueError, match="not saved for inputs of these shapes"):
        loaded(np.ones(80, np.float32))


def test_a_branch_with_a_size_from_its_data_is_not_saved(tmp_path):
    def either(x):
        yield torch.cond(x.sum() > 0, lambda x: x[x > 0].sum(), lambda x: x.max(), (x,))

    model = compiled(either, torch.randn(5))
    for x in torch.ones(3), -torch.ones(3):
        check(model, either, x)
    with pytest.raises(NotImplementedError, match="takes no branch on its data"):
        model.save(tmp_path / "m.tombac")


def test_torch_compile_needs_no_python_for_a_new_shape(builds, compile_, home):
    layer = nn.Linear(4, 3).to(home)

    def function(x):
        return layer(x).flatten()[1:] / x.shape[0], x.shape[0] * 2

    fast = compile_(function, dynamic=True)
    for rows in 5, 2, 11:
        x = torch.randn(rows, 4, device=home)
        assert_close(fast(x), function(x))
        assert len(builds) == 2  # for the results' shapes, and for the model
