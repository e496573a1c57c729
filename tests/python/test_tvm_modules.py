"""Modules that apache-tvm compiles, and the plug-in as pip installs it."""

from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_a_compiled_module_matches_numpy(installed):
    assert installed(EXAMPLES / "tvm_conv2d.py") == "TVM's module matches NumPy\n"


def test_old_names_are_taken_only_where_free(installed):
    script = """if True:
        import numpy as np, tombac, tvm_ffi
        tvm_ffi.register_global_func("tvm.contrib.mps.conv2d", lambda: "theirs")
        tombac.tvm.register()
        tombac.tvm.register()
        for library in "tombac", "mps":
            prefix = f"tvm.contrib.{library}."
            names = tvm_ffi.registry.list_global_func_names()
            print(*sorted(name[len(prefix):] for name in names if name.startswith(prefix)))
        x = np.float32([[3]])
        tvm_ffi.get_global_func("tvm.contrib.mps.matmul")(x, x, x, False, False)
        print(tvm_ffi.get_global_func("tvm.contrib.mps.conv2d")(), x.item())
    """
    names = "buffer2img conv2d img2buffer load matmul run synchronize"
    assert installed("-c", script).splitlines() == [names, names, "theirs 9.0"]
