"""ONNX's own interfaces over tombac. They need the `onnx` package; loading a file does not."""
