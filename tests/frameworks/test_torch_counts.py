"""Exported programs whose sizes depend on data."""

import pytest
import torch
import torchvision
from test_torch_ops import Family
from test_torch_recording import check, reopened

import tombac


def exported(cases, *inputs):
    return tombac.compile(torch.export.export(Family(cases), inputs))


def selecting(x):
    rows = x[x[:, 0] > 0]
    yield from (
        rows,
        rows.mean(0).nan_to_num(7),
        rows.T.flatten(),
        x.masked_select(x > 1),
        (x > 0).nonzero(),
    )
    yield from x[:, 0].round().unique(return_inverse=True, return_counts=True)
    yield torch.arange((x[:, 1] > 0).sum().item()) * 2
    yield rows[:, 1].topk(torch.sym_min(rows.shape[0], 3)).values
    yield x.index_put((x[:, 0] > 0,), rows.cumsum(0))
    yield torch.cat([rows, x[x[:, 1] > 0]]).softmax(0) * rows.shape[0]
    boxes = torch.cat([rows[:, :2], rows[:, :2] + 2], 1)
    yield boxes[torchvision.ops.nms(boxes, rows[:, 2], 0.3)[:5]]


def test_one_plan_serves_all_counts_and_is_saved_before_any_run(tmp_path):
    model = exported(selecting, torch.randn(20, 4))
    loaded = reopened(model, tmp_path)
    for shift in 0, -9, 9, 1, -1:
        x = torch.randn(20, 4) + shift
        check(model, selecting, x)
        check(loaded, selecting, x)
    assert model.stats()["plans"] == 1


def test_an_index_past_the_true_size_is_an_error():
    def gathering(x, index):
        yield x[x > 0].gather(0, index)

    x = torch.tensor([1.0, -1, 2, -2])
    model = exported(gathering, x, torch.tensor([0]))
    check(model, gathering, x, torch.tensor([1]))
    with pytest.raises(IndexError, match="gather: index 2 is out of range"):
        model(x, torch.tensor([2]))


def test_what_a_fetched_size_came_from_is_not_computed_again(tmp_path):
    w = torch.randn(256, 64)

    def stretching(x):
        h = x @ w
        yield torch.repeat_interleave(h, h[:, 0].abs().long(), 0)

    model = exported(stretching, torch.randn(40, 256))
    check(model, stretching, torch.eye(40, 256))
    for run in model, reopened(model, tmp_path):
        check(run, stretching, 2 * torch.eye(40, 256))
        assert "matmul" not in run.describe("graph")


@pytest.mark.parametrize("dynamic", [False, True])
def test_torch_compile_takes_a_graph_whose_counts_stay_on_the_device(compile_, home, dynamic):
    layer = torch.nn.Linear(4, 3).to(home)

    def picking(x):
        rows = layer(x[x[:, 0] > 0])
        return rows.T, rows.sum(0), (rows > 0).nonzero(), rows.shape[0]

    compiled = compile_(picking, fullgraph=True, dynamic=dynamic)
    capturing = torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)
    with torch.no_grad(), capturing:
        for shift in 0, -9, 9:
            x = torch.randn(20, 4, device=home) + shift
            torch.testing.assert_close(compiled(x), picking(x), atol=1e-4, rtol=1e-5)
