import pytest
import torch
import zoo
from compare import relative_error

import tombac

QUICK = {"unet": (), "minilm": pytest.mark.many_kernels}
NAMES = [
    pytest.param(name, marks=QUICK.get(name, pytest.mark.full))
    for name in (*zoo.VISION, *zoo.PUBLISHED)
]


@pytest.mark.parametrize("name", NAMES)
def test_compile(name, compile_, home):
    model, inputs = zoo.build(name)
    expected = model(*inputs)
    result = compile_(model.to(home))(*(x.to(home) for x in inputs))
    assert relative_error(result.cpu(), expected) < 1e-4


@pytest.mark.many_kernels
@pytest.mark.parametrize("name", NAMES)
@torch.no_grad()
def test_export(name, device):
    model, inputs = zoo.build(name)
    (result,) = tombac.compile(torch.export.export(model, inputs), device)(*inputs)
    assert relative_error(result, model(*inputs)) < 1e-4
