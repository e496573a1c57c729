"""Translations of ATen ops into tombac's functions.

A rule gets the op's arguments as its schema orders them, defaults filled in, with dtypes as
NumPy's. Devices and memory formats mean nothing in a graph and are left out. A rule that cannot
take its arguments raises UnsupportedError.

A size is an integer, or a Size while a graph is recorded for all shapes. So that one recording
serves them all, a rule checks sizes with `require`, chooses with the functions of `_sizes`, and
avoids `len`, `range` and NumPy on sizes that may be open.
"""

from tombac._torch.rules import complex_numbers as complex_numbers
from tombac._torch.rules import control as control
from tombac._torch.rules import elementwise as elementwise
from tombac._torch.rules import indexing as indexing
from tombac._torch.rules import layers as layers
from tombac._torch.rules import ordering as ordering
from tombac._torch.rules import quantization as quantization
from tombac._torch.rules import recurrent as recurrent
from tombac._torch.rules import reductions as reductions
from tombac._torch.rules import resampling as resampling
from tombac._torch.rules import shapes as shapes
from tombac._torch.rules import signals as signals
from tombac._torch.rules import sizes as sizes
from tombac._torch.rules.table import RULES as RULES
