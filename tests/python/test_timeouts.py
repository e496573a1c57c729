"""A timeout ends what no limit refuses soon."""

import pickle
from pathlib import Path

import hostile_models
import numpy as np
import pytest

import tombac

ZEROS = np.zeros(2, np.float32)


@pytest.mark.parametrize("name", hostile_models.SLOW)
def test_the_command_gives_up(cli, name):
    Path("m.onnx").write_bytes(hostile_models.SLOW[name]())
    np.save("x.npy", ZEROS)
    flags = ["-d", "cpu", "--threads", "2", "--timeout", "0.05", "-i", "x.npy"]
    assert "the timeout of 0.05 s has passed" in cli("run", "m.onnx", *flags, status=1)


@pytest.mark.parametrize("value", ["0", "-1", "nan", "1s"])
def test_the_command_needs_seconds(cli, value):
    assert "a number of seconds above 0" in cli("inspect", "m.onnx", "--timeout", value, status=2)


def test_compiling_raises_a_timeout_error():
    with pytest.raises(TimeoutError, match="the timeout of 0.05 s has passed"):
        tombac.compile(hostile_models.shapes_from_sums(), timeout=0.05)


def test_a_run_gives_up_and_the_next_works_also_after_pickling():
    model = tombac.compile(hostile_models.SLOW["endless loop on the input"](), timeout=1)
    model = pickle.loads(pickle.dumps(model))
    with pytest.raises(tombac.Error, match="the timeout of 1 s has passed"):
        model(ZEROS)
    np.testing.assert_array_equal(model(np.float32([-3, 2]))[0], [3, -2])
