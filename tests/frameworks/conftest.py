import pytest
import torch

import tombac
from tombac._torch.backend import backend

# The reference must be true fp32.
torch.backends.cudnn.allow_tf32 = False


@pytest.fixture
def home(device):
    """Where PyTorch's tensors lie for the device under test."""
    return device if device.startswith("cuda") else "cpu"


@pytest.fixture
def compile_(device):
    """torch.compile for the device under test, with nothing left to PyTorch unless asked."""

    def compile_(function, strict=True, fullgraph=True, **keywords):
        options = {"device": tombac.device(device).id, "strict": strict}
        return torch.compile(
            function, backend=backend, options=options, fullgraph=fullgraph, **keywords
        )

    torch.compiler.reset()
    with torch.no_grad():
        yield compile_
