"""Sizes that depend on data: results are those of the true sizes, and a new count makes no plan.

tests/c/test_random_graphs.c goes through the builder's ops. These go through what is above it.
"""

import numpy as np
import onnx.parser
import pytest
from test_onnx_ops import assert_agrees

import tombac

# What PyTorch writes for two classes of an SSD's post-processing, and its batched NMS.
CLASS = """
    s{k} = Gather<axis=1>(scores, class{k})
    m{k} = Greater(s{k}, half)
    z{k} = NonZero(m{k})
    i{k} = Transpose(z{k})
    high{k} = GatherND(s{k}, i{k})
    near{k} = GatherND(boxes, i{k})
    shape{k} = Shape(high{k})
    both{k} = Concat<axis=0>(most, shape{k})
    k{k} = ReduceMin(both{k})
    top{k}, order{k} = TopK(high{k}, k{k})
    box{k} = Gather(near{k}, order{k})
    size{k} = Shape(top{k})
    label{k} = ConstantOfShape<value=int64[1] {{{k}}}>(size{k})
"""
DETECTOR = f"""(float[40, 4] boxes, float[40, 2] scores) => (float[?, 4] found, int64[?] named)
    <int64 class0={{0}}, int64 class1={{1}}, float half={{0.5}}, int64[1] most={{9}},
     int64[1] first={{0}}, int64[1] second={{1}}, int64[2] front={{0, 1}}, int64 two={{2}},
     int64[1] all={{9223372036854775807}}, float[1] overlap={{0.2}}>
{{
    {CLASS.format(k=0)} {CLASS.format(k=1)}
    candidates = Concat<axis=0>(box0, box1)
    tops = Concat<axis=0>(top0, top1)
    labels = Concat<axis=0>(label0, label1)
    count = Size(candidates)
    none = Equal(count, class0)
    kept = If(none)<
        then_branch = empty () => (int64[0] no) {{ no = Constant<value=int64[0] {{}}>() }},
        else_branch = some () => (int64[?] chosen) {{
            reach = ReduceMax<keepdims=0>(candidates)
            numbers = Cast<to=1>(labels)
            shift = Mul(numbers, reach)
            column = Unsqueeze(shift, second)
            apart = Add(candidates, column)
            batch = Unsqueeze(apart, first)
            lists = Unsqueeze(tops, front)
            rows = NonMaxSuppression(batch, lists, all, overlap)
            chosen = Gather<axis=1>(rows, two)
        }}>
    best = Slice(kept, first, most)
    found = Gather(candidates, best)
    named = Gather(labels, best)
}}"""

# Shapes that are read as data, and rebuilt into other shapes.
SHAPES = """(float[12, 6] x) => (float[?, ?] y, int64[2] sizes, float[?] each, float mean,
                                 float[?, 6] soft, float[?] u, int64[?] tally, float[?, ?, ?] c)
    <int64 zero={0}, int64 one={1}, int64[1] first={0}, int64[1] open={-1}, float limit={0},
     int64[3] image={0, 2, 3}, float[1, 2, 2] w={1, 2, 3, 4}>
{
    lead = Gather<axis=1>(x, zero)
    mask = Greater(lead, limit)
    rows = Compress<axis=0>(x, mask)
    sizes = Shape(rows)
    n = Gather(sizes, zero)
    steps = Range(zero, n, one)
    weights = Cast<to=1>(steps)
    turned = Transpose(rows)
    y = Mul(turned, weights)
    each = Reshape(y, open)
    total = ReduceSum<keepdims=0>(rows)
    number = Cast<to=1>(n)
    mean = Div(total, number)
    soft = Softmax<axis=0>(rows)
    whole = Round(lead)
    u, firsts, groups, tally = Unique(whole)
    pictures = Reshape(rows, image)
    c = Conv(pictures, w)
}"""


def parsed(text):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> m {text}')


def picture(seed, share):
    """About that share of the scores is over the threshold."""
    random = np.random.default_rng(seed)
    corners = random.random((40, 2), np.float32) * 30
    boxes = np.hstack([corners, corners + 5 + 9 * random.random((40, 2), np.float32)])
    return {"boxes": boxes, "scores": random.random((40, 2), np.float32) - np.float32(0.5 - share)}


def test_a_detector_has_one_plan_for_all_counts(device, tmp_path):
    pictures = [picture(seed, share) for seed, share in enumerate((0.1, 0.02, 0.3, 0.5, 0.05))]
    model = assert_agrees(parsed(DETECTOR), device, pictures[0])
    model.save(tmp_path / "m.tombac")
    loaded = tombac.compile(tmp_path / "m.tombac", device)
    wanted = assert_agrees(parsed(DETECTOR), device, *pictures, picture(0, -0.1))
    for feed in pictures:
        for other in model, loaded:
            np.testing.assert_equal(other(**feed), wanted(**feed))
    assert model.stats()["plans"] == loaded.stats()["plans"] == 1


def test_shapes_as_data(device):
    x = np.random.default_rng(0).standard_normal((12, 6), np.float32)
    feeds = [{"x": x + np.float32(shift)} for shift in (0, 9, -1, 1)]
    model = assert_agrees(parsed(SHAPES), device, *feeds)
    assert model.stats()["plans"] == 1
    assert model.outputs[0].shape == (6, None)
    y, sizes, each, mean, soft, *_, c = model(x - 9)
    assert (y.shape, each.shape, soft.shape, c.shape) == ((6, 0), (0,), (0, 6), (0, 1, 2))
    assert sizes.tolist() == [0, 6] and np.isnan(mean)


def selected(graph, rows=50):
    x = graph.input("x", (rows, 3))
    return tombac.index_select(x, 0, tombac.nonzero(x[:, 0] > 0).reshape(-1))


def first_positive(count, rows=50):
    x = np.arange(1, 3 * rows + 1, dtype=np.float32).reshape(rows, 3)
    x[count:] = np.nan
    return x


def test_a_graph_has_outputs_of_any_size(device, tmp_path):
    graph = tombac.Graph()
    graph.output("y", (selected(graph) * 2).T)
    model = tombac.compile(graph, device)
    model.save(tmp_path / "m.tombac")
    for run in model, tombac.compile(tmp_path / "m.tombac", device):
        assert run.outputs[0].shape == (3, None)
        for count in 7, 0, 50, 1:
            x = first_positive(count)
            np.testing.assert_array_equal(run(x)[0], 2 * x[:count].T, strict=True)


def test_a_given_output_must_have_the_true_shape(device):
    graph = tombac.Graph()
    graph.output("y", selected(graph))
    model, out = tombac.compile(graph, device), tombac.empty((4, 3), device=device)
    model.run([first_positive(4)], out=[out])
    np.testing.assert_array_equal(out.numpy(), first_positive(4)[:4])
    with pytest.raises(ValueError, match=r"shape \[4, 3\], but the result has \[5, 3\]"):
        model.run([first_positive(5)], out=[out])


def test_an_index_is_checked_against_the_true_size(device):
    graph = tombac.Graph()
    graph.output("y", tombac.index_select(selected(graph), 0, graph.constant(np.array([4, -2]))))
    model = tombac.compile(graph, device)
    np.testing.assert_array_equal(model(first_positive(5))[0], first_positive(5)[[4, 3]])
    with pytest.raises(IndexError, match="index 4 is out of range"):
        model(first_positive(4))


def test_a_graph_says_which_op_needs_a_true_size():
    rows = selected(tombac.Graph())
    with pytest.raises(ValueError, match="attention: the size of axis 0 depends on an input"):
        tombac.scaled_dot_product_attention(rows, rows, rows)


def test_the_sides_of_a_branch_may_have_different_counts(device):
    graph = tombac.Graph()
    rows = selected(graph)

    def large():
        places = tombac.nonzero(rows.sum(1) > 10).reshape(-1)
        return tombac.index_select(rows, 0, places), places, -rows

    def first():
        return graph.constant(np.ones((2, 3), np.float32)), graph.constant(np.array([7, 8])), rows

    a, b, c = tombac.cond(rows.sum() > 30, large, first)
    graph.output("y", a.sum(1) + b)
    graph.output("z", c + 2 * rows)
    model = tombac.compile(graph, device)
    for count, y, factor in (4, [16, 26, 36], 1), (2, [10, 11], 3), (0, [10, 11], 3):
        x = first_positive(count)
        np.testing.assert_equal(model(x), (y, factor * x[:count]))


def test_an_open_graph_computes_with_counts(device):
    graph = tombac.OpenGraph(rows=9)
    rows = selected(graph, "rows")
    graph.output("y", (rows[1:] - rows[:-1]).flatten() / rows.shape[0])
    graph.output("last", rows[-2:].unsqueeze(0))
    model = tombac.compile(graph, device)
    for count in 7, 0, 50, 1:
        x = first_positive(count)[:count]
        y, last = model(first_positive(count))
        np.testing.assert_allclose(y, np.diff(x, axis=0).ravel() / max(count, 1), 1e-6, strict=True)
        np.testing.assert_array_equal(last, x[None, -2:], strict=True)
    assert model.stats()["plans"] == 1


def test_costly_work_runs_under_a_rung_of_the_ladder():
    graph = tombac.OpenGraph()
    w = np.ones((3, 4096), np.float32)
    graph.output("y", (selected(graph, 20000) @ graph.constant(w)).sum(1))
    model = tombac.compile(graph, "cpu")
    for count in range(100, 161, 3):
        x = first_positive(count, 20000) % 5 + 1
        np.testing.assert_array_equal(model(x)[0], 4096 * x[:count].sum(1))
    assert model.stats()["plans"] == 3  # under 112, 128 and 160
    assert sum(k.flops for k in model.profile([x], repeats=1)) < 2 * 2 * 160 * w.size


def test_a_small_result_does_not_keep_its_padding():
    x = tombac.asarray(np.arange(100000) < 3, device="cpu")
    tombac.nonzero(x)
    before = tombac.device("cpu").memory_stats()["current"]
    places = tombac.nonzero(x)
    assert places.tolist() == [[0], [1], [2]]
    assert tombac.device("cpu").memory_stats()["current"] - before < 10000


STRETCHING = """(float[4] durations) => (float[?] y, float total)
    <int64 zero={0}, int64 one={1}, int64[2] amounts={1, 1}>
{
    sum = ReduceSum<keepdims=0>(durations)
    length = Cast<to=7>(sum)
    steps = Range(zero, length, one)
    ramp = Cast<to=1>(steps)
    shifted = Add(ramp, sum)
    y = Pad(shifted, amounts)
    total = ReduceMax<keepdims=0>(y)
}"""


def test_a_fetched_length_soon_needs_no_compiler(device, tmp_path, monkeypatch):
    """The input's shape is fixed. A kernel that is compiled appears in the cache's folder."""
    if tombac.device(device).kind != "cuda":
        pytest.skip("only CUDA compiles ahead")
    monkeypatch.setenv("TOMBAC_CACHE_DIR", str(tmp_path))
    model = tombac.compile(parsed(STRETCHING).SerializeToString(), device)

    def run(length):
        y, total = model(np.float32([length, 0, 0, 0]))
        np.testing.assert_array_equal(y, np.pad(np.arange(length, 2 * length), 1))
        assert total == 2 * length - 1
        return len(list(tmp_path.rglob("*")))

    *_, kernels = map(run, (5, 40, 301, 1000, 77, 18))
    assert kernels > 0
    assert {run(length) for length in (2, 9, 64, 130, 255, 600, 1021)} == {kernels}
