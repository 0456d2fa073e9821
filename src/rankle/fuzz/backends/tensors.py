"""What the backends that work on torch's tensors share."""

from rankle.fuzz.adapter import Backend
from rankle.fuzz.programs import ITEM_BYTES

_REPEATED = '''\
def repeated(dtype, *runs):
    """Each run is some values, and the length that they are repeated to."""
    parts = [torch.tensor(v, dtype=dtype).repeat(n // len(v) + 1)[:n] for v, n in runs]
    return torch.cat(parts)
'''
_STRIDED = '''\
def strided(tensor):
    """The same values, as every second element of a larger tensor."""
    return torch.stack([tensor, tensor + 50], 1)[:, 0]
'''
_CHECK = """\
def check(result, expected):
    assert torch.equal(result, expected), f"rank {rank} got {result}, not {expected}"
"""


class OnTensors(Backend):
    dtypes = {name: f"torch.{name}" for name in ITEM_BYTES}
    tensor = "torch.tensor({values}, dtype={dtype})"
    helpers = {"repeated": _REPEATED, "strided": _STRIDED, "check": _CHECK}
