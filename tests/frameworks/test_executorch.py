"""The delegate in ExecuTorch's own exporter and Python runtime, against eager PyTorch."""

import os
import re
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import test_torch_errors
import test_torch_ops
import torch
from compare import relative_error
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import (
    EdgeCompileConfig,
    ExecutorchBackendConfig,
    to_edge,
    to_edge_transform_and_lower,
)
from executorch.exir.backend.compile_spec_schema import CompileSpec
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from executorch.runtime import Runtime
from processes import output_of
from torch import nn
from torch._higher_order_ops.scan import scan
from torch.nn import functional as F

import tombac
from tombac.executorch import TombacPartitioner, _runtime, register

pytestmark = pytest.mark.many_kernels


class Function(nn.Module):
    def __init__(self, function, **layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleDict(layers)

    def forward(self, *inputs):
        return self.function(*inputs, **self.layers)


@pytest.fixture(autouse=True)
def setting():
    """A warning of ops left behind fails the test that does not expect it."""
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "tombac leaves")
        yield


def lower(module, inputs, *partitioners, edge=None, config=None, **keywords):
    exported = torch.export.export(module.eval(), inputs, **keywords)
    partitioners = list(partitioners or [TombacPartitioner()])
    lowered = to_edge_transform_and_lower(exported, partitioner=partitioners, compile_config=edge)
    return lowered.to_executorch(config)


def outline(program):
    """The first method's delegates, and the kernels that it needs of ExecuTorch."""
    plan = program.executorch_program.execution_plan[0]
    kernels = {op.name for op in plan.operators if op.name.startswith(("aten", "dim_order"))}
    return [delegate.id for delegate in plan.delegates], kernels


def load(program, device, name="forward", **options):
    register(device=device, **options)
    loaded = Runtime.get().load_program(program.buffer)
    # A method does not keep its program's bytes alive.
    return lambda *inputs: loaded.load_method(name).execute(inputs)


def check(method, module, *inputs):
    with torch.no_grad():
        expected = module(*inputs)
    test_torch_ops.check(method(*inputs), expected if isinstance(expected, tuple) else [expected])


def small_network():
    layers = [nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU6(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Conv2d(8, 8, 3, groups=8), nn.PixelShuffle(2))


@pytest.fixture(scope="module")
def network():
    module, x = small_network(), torch.randn(2, 3, 12, 10)
    return module, x, lower(module, (x,))


def test_a_network_is_one_call(network, device):
    module, x, program = network
    assert outline(program) == (["TombacBackend"], set())
    method = load(program, device)
    check(method, module, x)
    check(method, module, -x)


def blob_of(program):
    return program.executorch_program.backend_delegate_data[0].data


def test_tombac_opens_the_blob_and_the_whole_program(network):
    module, x, program = network
    assert blob_of(program).startswith(b"\x89TOMBAC\n")
    for content in blob_of(program), program.buffer:
        model = tombac.compile(memoryview(content))
        check(lambda x, model=model: [torch.from_dlpack(y) for y in model(x)], module, x)


def test_kernels_are_stored_for_an_architecture(network):
    """The file asks for a GPU, and still serves the CPU."""
    module, x, plain = network
    program = lower(module, (x,), TombacPartitioner(device="cuda:sm_80"))
    specs = program.executorch_program.execution_plan[0].delegates[0].compile_specs
    assert {spec.key: spec.value for spec in specs}["device"] == b"cuda"
    assert b"\x7fELF" in blob_of(program) and b"\x7fELF" not in blob_of(plain)
    check(load(program, "cpu"), module, x)


def test_stored_kernels_serve_a_whole_range(tmp_path):
    rows, partitioner = torch.export.Dim("rows", max=70), TombacPartitioner(device="cuda:sm_80")
    program = lower(nn.Softmax(0), (torch.ones(3, 4),), partitioner, dynamic_shapes=({0: rows},))
    (tmp_path / "blob").write_bytes(blob_of(program))
    script = """if True:
        import sys, tombac
        model = tombac.compile(sys.argv[1], "cuda:sm_80", trust_saved_code=True)
        print(len([model.prepare((rows, 4)) for rows in range(1, 71)]))
    """
    env = {"PYTHONPATH": str(Path(tombac.__file__).parents[1]), "TOMBAC_NVRTC": "absent"}
    command = sys.executable, "-c", script, tmp_path / "blob"
    assert output_of(*command, TOMBAC_CACHE_DIR="", **env) == "70\n"


def test_a_damaged_blob_is_refused(network, capfd):
    data, blob = bytearray(network[2].buffer), blob_of(network[2])
    data[data.index(blob) + len(blob) // 2] ^= 1
    register()
    with pytest.raises(RuntimeError):
        Runtime.get().load_program(data).load_method("forward")
    assert "checksum" in capfd.readouterr().err


def test_attention_and_linear_stay_whole(device):
    module, x = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True), torch.randn(2, 9, 32)
    edge = to_edge_transform_and_lower(
        torch.export.export(module.eval(), (x,)), partitioner=[TombacPartitioner()]
    )
    inside = edge.exported_program().graph_module.lowered_module_0.original_module.graph
    assert "scaled_dot_product_attention" in str(inside) and "aten.linear" in str(inside)
    program = edge.to_executorch()
    assert outline(program) == (["TombacBackend"], set())
    check(load(program, device), module, x)


def test_to_backend_takes_a_program_that_is_decomposed_already(device):
    module, x = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), torch.randn(1, 5, 16)
    edge = to_edge(torch.export.export(module.eval(), (x,)))
    program = edge.to_backend(TombacPartitioner()).to_executorch()
    assert outline(program) == (["TombacBackend"], set())
    check(load(program, device), module, x)


def test_channels_last(device):
    def function(x, net):
        y = net(x)
        return y, y.contiguous(), x.contiguous().to(memory_format=torch.channels_last).half()

    module = Function(function, net=small_network()).to(memory_format=torch.channels_last)
    x = torch.randn(2, 3, 12, 10).to(memory_format=torch.channels_last)
    program = lower(module, (x,))
    assert outline(program) == (["TombacBackend"], set())
    method = load(program, device)
    check(method, module, x)
    assert [y.is_contiguous() for y in method(x)] == [y.is_contiguous() for y in module(x)]


def foreign(x):
    """Pools integers, which tombac lacks. The last axis loses one element."""
    return F.avg_pool2d((x * 8).long()[None], (1, 2), 1)[0] / 8


def detour(x, first, second):
    """Both sides of an op that tombac lacks share a weight, and a value goes around it."""
    y = first(x)
    z = F.pad(foreign(y), (0, 1))
    return second(first(z)) + y @ second.weight.T.tanh(), z


def test_an_unsupported_op_is_left_to_executorch(device):
    module, x = Function(detour, first=nn.Linear(8, 8), second=nn.Linear(8, 5)), torch.randn(3, 8)
    with pytest.warns(UserWarning, match="tombac leaves these ops to ExecuTorch: .*avg_pool2d"):
        program = lower(module, (x,))
    delegates, kernels = outline(program)
    assert delegates == ["TombacBackend"] * 2 and kernels == {"aten::avg_pool2d"}
    check(load(program, device), module, x)
    with pytest.raises(NotImplementedError, match="tombac does not support: .*avg_pool2d"):
        lower(module, (x,), TombacPartitioner(strict=True))


def test_executorch_reads_what_attention_gives(device):
    """PyTorch lays attention's result out in an order that few of ExecuTorch's kernels take."""

    def function(x):
        q = x.transpose(1, 2)
        return foreign(F.scaled_dot_product_attention(q, q, q)[0])

    module, x = Function(function), torch.randn(2, 5, 3, 8)
    with pytest.warns(UserWarning, match="avg_pool2d"):
        program = lower(module, (x,))
    check(load(program, device), module, x)


def test_complex_numbers_are_delegated_unless_they_leave_the_call(device):
    x = torch.randn(2, 8)
    inside = Function(lambda x: torch.view_as_real(torch.fft.rfft(x + 1)))
    program = lower(inside, (x,))
    assert outline(program) == (["TombacBackend"], set())
    check(load(program, device), inside, x)
    leaving = Function(lambda x: torch.fft.rfft(x + 1))
    with pytest.warns(UserWarning, match="_fft_r2c.*complex numbers"):
        program = lower(leaving, (x,))
    check(load(program, device), leaving, x)


def test_beside_xnnpack(device):
    module = Function(lambda x, layer: layer(x).cumsum(1).erf(), layer=nn.Linear(8, 8))
    x = torch.randn(3, 8)
    program = lower(module, (x,), XnnpackPartitioner(), TombacPartitioner(strict=True))
    assert outline(program) == (["XnnpackBackend", "TombacBackend"], set())
    check(load(program, device), module, x)


class Cache(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)
        self.register_buffer("rows", torch.ones(3, 4))
        self.register_buffer("scale", torch.tensor(0.5))

    def forward(self, x, position):
        self.rows.index_copy_(0, position, self.layer(x) * self.scale)
        return self.rows.sum(0)


def test_a_mutable_buffer_keeps_its_state(device):
    module, inputs = Cache().requires_grad_(False), (torch.randn(1, 4), torch.tensor([0]))
    config = ExecutorchBackendConfig(passes=[InitializedMutableBufferPass(["rows"])])
    program = lower(module, inputs, config=config)
    assert outline(program) == (["TombacBackend"], {"aten::copy_"})
    method = load(program, device)
    for position in 0, 2, 1, 2:
        check(method, module, torch.randn(1, 4), torch.tensor([position]))


def test_the_delegate_holds_a_mutable_buffer_for_each_loaded_method(device):
    inputs, rows = (torch.randn(2, 4), torch.tensor([0, 1])), {0: torch.export.Dim("rows", max=3)}
    module, partitioner = Cache().requires_grad_(False), TombacPartitioner(hold_buffers=True)
    program = lower(module, inputs, partitioner, dynamic_shapes=(rows, rows))
    assert outline(program) == (["TombacBackend"], set())
    for _ in range(2):
        module.rows.fill_(1)
        method = load(program, device)
        for places in [0], [2, 1], [2]:
            check(method, module, torch.randn(len(places), 4), torch.tensor(places))


def test_a_buffer_that_executorch_also_reads_stays_with_it(device):
    class Shared(Cache):
        def forward(self, x, position):
            return torch.nonzero(self.rows > 0).sum() + super().forward(x, position)

    module, inputs = Shared().requires_grad_(False), (torch.randn(1, 4), torch.tensor([0]))
    config = ExecutorchBackendConfig(passes=[InitializedMutableBufferPass(["rows"])])
    with pytest.warns(UserWarning, match="nonzero"):
        program = lower(module, inputs, TombacPartitioner(hold_buffers=True), config=config)
    method = load(program, device)
    for position in 0, 2, 1:
        check(method, module, torch.randn(1, 4), torch.tensor([position]))


def test_several_methods(device):
    modules = {"encode": nn.Linear(6, 3), "decode": nn.Linear(3, 6)}
    inputs = {"encode": torch.randn(2, 6), "decode": torch.randn(4, 3)}
    exported = {name: torch.export.export(modules[name], (inputs[name],)) for name in modules}
    program = to_edge_transform_and_lower(exported, partitioner=[TombacPartitioner()])
    program = program.to_executorch()
    assert [len(plan.delegates) for plan in program.executorch_program.execution_plan] == [1, 1]
    for name, module in modules.items():
        check(load(program, device, name), module, inputs[name])


def test_branches_and_loops_are_one_call(device):
    def function(x, layer):
        def body(i, h):
            return i + 1, torch.cond(h.sum() > 0, layer, torch.sin, (h,))

        x = scan(lambda h, row: (h + row, h * row), x[0].clone(), x)[1]
        return torch.while_loop(lambda i, h: i < 3, body, (torch.zeros((), dtype=int), x))[1]

    module, x = Function(function, layer=nn.Linear(4, 4)), torch.rand(2, 4)
    program = lower(module.requires_grad_(False), (x,))
    assert outline(program) == (["TombacBackend"], set())
    method = load(program, device)
    check(method, module, x)
    check(method, module, -x)


def test_a_branch_that_executorch_takes_has_its_sides_delegated(device):
    def function(x, layer):
        return torch.cond(x.sum() > 0, lambda x: foreign(layer(x)), lambda x: x[:, 1:].sin(), (x,))

    module, x = Function(function, layer=nn.Linear(4, 4)), torch.rand(2, 4)
    with pytest.warns(UserWarning, match="tombac leaves"):
        program = lower(module, (x,))
    assert outline(program)[0] == ["TombacBackend"] * 4
    method = load(program, device)
    check(method, module, x)
    check(method, module, -x)


def test_sizes_that_depend_on_data_are_left_to_executorch(device):
    module, x = Function(lambda x: x[x > 0] * 2), torch.randn(12)
    with pytest.warns(UserWarning, match="index.*depends on data"):
        program = lower(module, (x,))
    method = load(program, device)
    check(method, module, x)
    check(method, module, x.abs())


def tokens(x, layer):
    """Its sizes are arguments of ops, on both sides of one that tombac lacks."""
    batch, length = x.shape[:2]
    y = layer(x).reshape(batch * length, 4) + torch.arange(batch * length)[:, None]
    z = foreign(y).reshape(batch, length, 3)
    return F.pad(z, (0, 0, 4 - length, 0), value=1).cumsum(1)[:, -length:] * length, y


def test_a_dynamic_batch_in_channels_last(device):
    module = nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last)
    x = torch.randn(3, 3, 6, 5).to(memory_format=torch.channels_last)
    program = lower(module, (x,), dynamic_shapes=({0: torch.export.Dim("batch", max=3)},))
    assert outline(program) == (["TombacBackend"], set())
    method = load(program, device)
    check(method, module, x[:2])
    check(method, module, x)


@pytest.mark.filterwarnings("ignore:The tensor attrib")
def test_an_lstm_of_any_length(device):
    module = Function(lambda x, lstm: lstm(x)[0], lstm=nn.LSTM(3, 4, bidirectional=True))
    length = {0: torch.export.Dim("length", max=500)}
    with tombac.open_lengths():
        program = lower(module, (torch.randn(5, 2, 3),), dynamic_shapes=((length,),))
    assert outline(program) == (["TombacBackend"], set())
    check(load(program, device), module, torch.randn(400, 2, 3))


def test_sizes_that_do_not_fit_the_program_are_refused(device, capfd):
    module = nn.Conv1d(1, 2, 3)
    width = {2: torch.export.Dim.DYNAMIC(max=6)}
    method = load(lower(module, (torch.randn(1, 1, 5),), dynamic_shapes=(width,)), device)
    check(method, module, torch.randn(1, 1, 6))
    with pytest.raises(RuntimeError):
        method(torch.randn(1, 1, 2))
    assert "tombac: " in capfd.readouterr().err


def test_any_range_of_sizes_is_delegated(device):
    module = Function(tokens, layer=nn.Linear(3, 4))
    sizes = {0: torch.export.Dim("batch", max=5000), 1: torch.export.Dim("length", max=3)}
    with pytest.warns(UserWarning, match="to ExecuTorch: aten.avg_pool2d.default [^.]*$"):
        program = lower(module, (torch.randn(2, 3, 3),), dynamic_shapes=((sizes,),))
    assert outline(program)[0] == ["TombacBackend"] * 2
    method = load(program, device)
    for shape in (2, 3, 3), (70, 2, 3), (1, 1, 3), (900, 1, 3):
        check(method, module, torch.randn(shape))
    with pytest.raises(RuntimeError):
        method(torch.randn(2, 4, 3))


def test_an_op_with_a_table_for_each_size_is_delegated_for_small_ranges(device):
    module = Function(lambda x: x.slice_scatter(x[::2] + 1, step=2))
    example, small, large = (
        (torch.randn(6),),
        *(torch.export.Dim.DYNAMIC(max=n) for n in (70, 5000)),
    )
    program = lower(module, example, dynamic_shapes=(({0: small},),))
    assert outline(program) == (["TombacBackend"], set())
    check(load(program, device), module, torch.randn(69))
    with pytest.warns(UserWarning, match="slice_scatter.* differs from size to size"):
        program = lower(module, example, dynamic_shapes=(({0: large},),))
    check(load(program, device), module, torch.randn(100))


def test_options(network, device, capfd):
    module, x, plain = network
    exact = load(plain, device)(x)[0]
    stored = lower(module, (x,), TombacPartitioner(device="opencl:99", precision="bf16", threads=1))
    with pytest.raises(RuntimeError):
        load(stored, None)(x)
    assert "opencl:99" in capfd.readouterr().err
    assert torch.equal(load(stored, device, precision="fp32")(x)[0], exact)
    rounded = load(stored, device)(x)[0]
    assert torch.equal(load(plain, device, precision="bf16")(x)[0], rounded)
    assert 1e-4 < relative_error(rounded, exact) < 1e-2


@pytest.mark.parametrize("taker", [TombacPartitioner, register])
@pytest.mark.parametrize("option", [{"device": "gpu"}, {"precision": "half"}, {"threads": -1}])
def test_a_bad_option_is_named(taker, option):
    with pytest.raises(ValueError, match=str(*option.values())):
        taker(**option)


def test_a_bad_index_is_an_error_and_the_method_goes_on(device, capfd):
    module, x = test_torch_errors.Chosen(), test_torch_errors.X
    good = test_torch_errors.GOOD.repeat(len(test_torch_errors.OPS), 1)
    method = load(
        lower(module, (x, good), edge=EdgeCompileConfig(_check_ir_validity=False)), device
    )
    for row, name in enumerate(test_torch_errors.OPS):
        bad = good.clone()
        bad[row, 1] = -1
        with pytest.raises(RuntimeError):
            method(x, bad)
        assert re.search(rf"{name.split()[0]}: \w+ -1 is out of range", capfd.readouterr().err)
    check(method, module, x, good)


def test_views_mean_what_they_do_in_pytorch(device):
    """ExecuTorch makes copies of them, but as_strided and unfold address the storage beneath."""

    def function(x):
        y = x.permute(1, 2, 0) + 1
        y.as_strided((2, 3), (7, 1), 2).neg_()
        return x[1].as_strided((2, 3), (1, 4)), x.transpose(0, 2)[1:].unfold(0, 2, 1) + 1, y

    module, x = Function(function), torch.randn(3, 4, 5)
    program = lower(module, (x,), edge=EdgeCompileConfig(_check_ir_validity=False))
    assert outline(program) == (["TombacBackend"], set())
    check(load(program, device), module, x)


@pytest.mark.full
@pytest.mark.parametrize(
    "name",
    ["unary", "binary", "factories", "shapes", "indexing", "reductions", "layers", "resampling"],
)
def test_ops(name, device):
    module, inputs = test_torch_ops.Family(getattr(test_torch_ops, name)), test_torch_ops.INPUTS
    exported = torch.export.export(module, inputs)
    # Whatever the back end, ExecuTorch must be told of the ops that are outside Core ATen.
    ops = {node.target for node in exported.run_decompositions().graph.nodes}
    others = [op for op in ops if torch.Tag.core not in getattr(op, "tags", [torch.Tag.core])]
    program = lower(module, inputs, edge=EdgeCompileConfig(_core_aten_ops_exception_list=others))
    assert outline(program) == (["TombacBackend"], set())
    check(load(program, device), module, *inputs)


def test_only_the_caller_can_trust_a_programs_kernels(tmp_path):
    partitioner = TombacPartitioner(device="cuda:sm_80")
    partitioner._delegation.compile_specs.append(CompileSpec("trust_saved_code", b"1"))
    (tmp_path / "m.pte").write_bytes(lower(nn.Tanh(), (torch.ones(9),), partitioner).buffer)
    script = """if True:
        import sys, tombac.executorch
        from executorch.runtime import Runtime
        for trusted in True, False:
            tombac.executorch.register(device="cuda:sm_80", trust_saved_code=trusted)
            Runtime.get().load_program(sys.argv[1]).load_method("forward")
            print("loaded")
    """
    env = {"PYTHONPATH": str(Path(tombac.__file__).parents[1]), "TOMBAC_NVRTC": "absent"}
    # The kernel cache holds the back end, but must not hold the kernels.
    for built in _runtime._cached_path().parent.glob("executorch-*.so"):
        (tmp_path / built.name).symlink_to(built)
    env |= {"TOMBAC_CACHE_DIR": str(tmp_path)}
    command = sys.executable, "-c", script, tmp_path / "m.pte"
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    assert done.stdout == "loaded\n" and "only with trust_saved_code" in done.stderr
