"""Writes a folder of seeds for each fuzzer: seeds.py FOLDER [NUMBER OF ONNX MUTANTS]."""

import shutil
import sys
from pathlib import Path

import gguf_files
import numpy as np
import onnx_seeds

import tombac

IMAGE, MATRIX = ("n", 2, "n", 4), ("n", "n")
WEIGHT, BOXES = np.ones((2, 2, 3, 3), np.float32), np.float32([[0, 0, 0, 2, 2]])
RECORDED = [
    (IMAGE, lambda x: tombac.max_pool2d(tombac.conv2d(x, WEIGHT, padding=1), (x.shape[2], 2))),
    (IMAGE, lambda x: tombac.conv_transpose2d(tombac.group_norm(x, 2), WEIGHT, stride=2)),
    (IMAGE, lambda x: tombac.interpolate(x, (x.shape[0] ** 2 // 2, 3), mode="bilinear")),
    (IMAGE, lambda x: tombac.scaled_dot_product_attention(x, x, tombac.layer_norm(x, [4]))),
    (IMAGE, lambda x: tombac.roi_align(x, BOXES, 2) + tombac.grid_sample(x, x[..., :2]).sum()),
    (IMAGE, lambda x: tombac.from_image(tombac.to_image(x), 2).repeat(1, x.shape[0] % 2, 2, 1)),
    (MATRIX, lambda x: tombac.pad(tombac.cat([x, x.T[::-1]]), (1, x.shape[0] - 2), "reflect")),
    (MATRIX, lambda x: tombac.scatter(x, 0, tombac.argsort(x), tombac.cumsum(x, 1))[-1]),
    (MATRIX, lambda x: tombac.fft.rfft(tombac.linalg.inv(x) @ x) * x.shape[0] ** -0.5),
    (MATRIX, lambda x: tombac.quantize_per_tensor(x, 0.5, 1, 0, 255, "uint8").as_strided([2], [1])),
    (MATRIX, lambda x: tombac.dequantize_per_channel(x.to("int8"), x[0], None, 1, bits=4) @ x),
    (MATRIX, lambda x: x.reshape(-1).expand(2, -1).mean(0) if x.shape[0] > 2 else x),
]


def write_open_models(folder):
    """Recordings, and a file of variants."""
    for index, (shape, function) in enumerate(RECORDED):
        graph = tombac.OpenGraph(n=3)
        graph.output("y", function(graph.input("x", shape)))
        tombac.compile(graph).save(folder / f"recorded-{index}.tombac")
    conv = tombac.compile_conv(WEIGHT, padding=1)
    conv.prepare_ranges({f"{conv.inputs[0].name}.{axis}": range(2, 4) for axis in (0, 2, 3)})
    conv.save(folder / "instances.tombac")


def write_language_models(folder):
    """Each architecture, with each kind of vocabulary."""
    pairs = {"model": "gpt2", "pre": "qwen2", "merges": ["a b", "b c", "< |"]}
    pairs = {f"tokenizer.ggml.{key}": value for key, value in pairs.items()}
    for index, name in enumerate(["llama", "qwen2", "qwen3", "gemma3", "phi3"]):
        tensors = gguf_files.tensors_of(["F16", "Q4_0", "Q5_1"][index % 3], layers=1)
        metadata = gguf_files.VOCABULARY | (pairs if "qwen" in name else {})
        gguf_files.write(folder / f"{name}.gguf", tensors, metadata, name)


def main(folder, mutants="1000"):
    folders = {name: Path(folder, name) for name in ("npy", "onnx", "saved", "executorch", "gguf")}
    for path in folders.values():
        path.mkdir(parents=True, exist_ok=True)
    for index, dtype in enumerate(["?", "u1", ">i2", "<f4", ">f8", "c8"]):
        array = np.ones((2, 3, 1)[: index % 4], dtype, order="CF"[index % 2])
        with open(folders["npy"] / f"{index}.npy", "wb") as file:
            np.lib.format.write_array(file, array, version=(1 + index % 3, 0))
    groups = onnx_seeds.by_last_op()
    for index, model in enumerate(onnx_seeds.with_mutants(groups, int(mutants))):
        (folders["onnx"] / f"{index}.onnx").write_bytes(model.SerializeToString())
    for index, model in enumerate(m for group in groups for m in group[:: len(group) // 2 + 1]):
        if not any(tensor.external_data for tensor in model.graph.initializer):
            compiled = tombac.compile(memoryview(model.SerializeToString()))
            compiled.save(folders["saved"] / f"{index}.tombac")
    write_open_models(folders["saved"])
    write_language_models(folders["gguf"])
    for path in (Path(__file__).parents[1] / "data").glob("*/*.tombac"):
        shutil.copy(path, folders["saved"])
    for path in (Path(__file__).parents[1] / "data" / "executorch").iterdir():
        if path.suffix != ".npz":
            shutil.copy(path, folders["executorch"])


if __name__ == "__main__":
    main(*sys.argv[1:])
