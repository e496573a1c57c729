"""Each tiny network against eager PyTorch, by every way into tombac."""

import architectures
import pytest
import torch
from compare import relative_error
from test_onnx_models import export

import tombac

pytestmark = pytest.mark.filterwarnings("ignore")

# What PyTorch itself cannot export, or writes as an invalid file.
IMPOSSIBLE = {
    "export": {"ssd", "mask_rcnn"},
    "dynamo": {"ssd", "mask_rcnn", "mixtral"},
    "script": {"mixtral", "mamba", "fnet", "whisper", "spectrogram"},
}
QUICK = {("llama_with_cache", "script"), ("mask_rcnn", "script"), ("mixtral", "export")}


def cases(*ways):
    for way in ways:
        for name in sorted(architectures.MAKERS.keys() - IMPOSSIBLE.get(way, set())):
            marks = pytest.mark.many_kernels if (name, way) in QUICK else pytest.mark.full
            yield pytest.param(name, way, marks=marks)


def check(results, expected):
    for result, value in zip(results, expected, strict=True):
        assert relative_error(result, value) < 1e-4


@pytest.mark.parametrize(("name", "way"), list(cases("export", "dynamo", "script")))
def test_exported(name, way, device, tmp_path):
    model, inputs = architectures.build(name)
    expected = model(*inputs)
    if way == "export":
        source = torch.export.export(model, inputs)
    else:
        source = export(tmp_path, model, inputs, way)
    check(tombac.compile(source, device)(*(x.numpy() for x in inputs)), expected)


@pytest.mark.full
@pytest.mark.parametrize("name", sorted(architectures.MAKERS))
def test_compile(name, compile_, home):
    """torch.compile leaves sizes that depend on data, and recurrent layers, out of its graphs."""
    model, inputs = architectures.build(name)
    expected = model(*inputs)
    whole = name not in ("yolo", "ssd", "mask_rcnn", "lstm_and_gru")
    results = compile_(model.to(home), fullgraph=whole)(*(x.to(home) for x in inputs))
    check([x.cpu() for x in results], expected)


@pytest.mark.full
@pytest.mark.parametrize("way", ["export", "dynamo", "script", "compile"])
def test_a_decoder_whose_cache_grows_from_nothing(way, device, compile_, tmp_path):
    model, example = architectures.build("llama_with_cache")
    names, axes = ["ids", "mask", "keys", "values"], [(0, 1), (0, 1), (0, 2), (0, 2)]
    sizes = (tuple(dict.fromkeys(pair, torch.export.Dim.AUTO) for pair in axes),)
    if way == "compile":
        step = compile_(model, dynamic=True)
    elif way == "export":
        step = tombac.compile(torch.export.export(model, example, dynamic_shapes=sizes), device)
    else:
        named = {
            "input_names": names,
            "dynamic_axes": dict(zip(names, map(list, axes), strict=True)),
        }
        options = named if way == "script" else {"dynamic_shapes": sizes}
        step = tombac.compile(export(tmp_path, model, example, way, **options), device)

    cache = torch.zeros(2, 3, 2, 0, 8)
    for length in 5, 1, 1, 3:
        total = cache[0].shape[2] + length
        inputs = torch.randint(99, (3, length)), torch.ones(3, total, dtype=torch.long), *cache
        expected = model(*inputs)
        check(step(*inputs), expected)
        cache = expected[1:]
