"""The functions on tensors, with PyTorch's names and arguments."""

from tombac._ops import elementwise, indexing

__all__ = ["elementwise", "indexing"]
