import onnx
import onnx.parser


def write_model(path, graph, **names):
    """Saves a graph in ONNX's text syntax. `names` renames its values to any string."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 19]> model {graph}')
    for value in [*model.graph.input, *model.graph.output]:
        value.name = names.get(value.name, value.name)
    for node in model.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        node.name = node.output[0]
    onnx.save(model, path)
    return path
