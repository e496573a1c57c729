"""How the cost of compiling an ONNX file grows with its nodes.

    python bench/scaling.py build/tombac [--device cuda:sm_90a] [--graphs chain fan]

It gives the processor time and the peak resident memory of `tombac compile`, which reads, plans and
saves. It needs GNU time. A first run puts a GPU's kernels into the cache.
"""

import argparse
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

WIDTH = 8


class Network:
    def __init__(self) -> None:
        self.graph = helper.make_graph([], "network", [], [])

    def input(self) -> str:
        name = f"x{len(self.graph.input)}"
        self.graph.input.append(
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [WIDTH, WIDTH])
        )
        return name

    def output(self, name: str) -> None:
        self.graph.output.add(name=name)

    def weight(self) -> str:
        number = len(self.graph.initializer)
        values = np.eye(WIDTH, dtype=np.float32) * (number + 1)
        self.graph.initializer.append(numpy_helper.from_array(values, f"w{number}"))
        return f"w{number}"

    def add(self, op: str, *inputs: str) -> str:
        name = f"v{len(self.graph.node)}"
        node = self.graph.node.add(op_type=op, input=inputs, output=[name])
        if op == "Concat":
            node.attribute.append(helper.make_attribute("axis", 0))
        return name

    def layer(self, x: str) -> str:
        """Three nodes, with a weight of their own that has to be folded."""
        return self.add("Tanh", self.add("MatMul", x, self.add("Neg", self.weight())))


def chain(net: Network, nodes: int) -> None:
    y = net.input()
    for _ in range(nodes // 3):
        y = net.layer(y)
    net.output(y)


def fan(net: Network, nodes: int) -> None:
    """All results stay alive until they are added up, last first."""
    x = net.input()
    y, *others = reversed([net.layer(x) for _ in range(nodes // 4)])
    for other in others:
        y = net.add("Add", y, other)
    net.output(y)


def elementwise(net: Network, nodes: int) -> None:
    y = x = net.input()
    for _ in range(nodes // 2):
        y = net.add("Sin", net.add("Add", y, x))
    net.output(y)


def constants(net: Network, nodes: int) -> None:
    """Each constant is made of the one before."""
    y, w = net.input(), net.weight()
    for _ in range(nodes // 2):
        w = net.add("Sin", w)
        y = net.add("MatMul", y, w)
    net.output(y)


def concat(net: Network, nodes: int) -> None:
    x = net.input()
    net.output(net.add("Concat", *(net.add("Add", x, net.weight()) for _ in range(nodes))))


def ports(net: Network, nodes: int) -> None:
    for _ in range(nodes):
        net.output(net.add("Tanh", net.input()))


GRAPHS: dict[str, Callable[[Network, int], None]] = {
    make.__name__: make for make in (chain, fan, elementwise, constants, concat, ports)
}


def measure(program: str, device: str, model: Path) -> str:
    job = ["compile", "-o", model.with_suffix(".tombac")]
    # A child of this process would count our own memory as its peak.
    command = ["time", "-f", "%U %S %M", program, *map(str, job), str(model), "-d", device]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    user, system, kilobytes = map(float, result.stderr.split())
    return f"{user + system:5.2f} s, {kilobytes / 1024:3.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=list(GRAPHS))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.graphs:
            figures = []
            for nodes in 2000, 20000:
                net, path = Network(), Path(folder, f"{nodes}.onnx")
                GRAPHS[name](net, nodes)
                opsets = [helper.make_opsetid("", 17)]
                onnx.save(helper.make_model(net.graph, opset_imports=opsets), path)
                job = (arguments.program, arguments.device, path)
                measure(*job)
                figures.append(f"{nodes}: {measure(*job)}")
            print(f"{name:12}", "   ".join(figures), flush=True)


if __name__ == "__main__":
    main()
