"""A drop-in replacement for lietorch's extension, for PyTorch tensors and NumPy arrays.

Each function takes a group id (1 for SO3, 2 for RxSO3, 3 for SE3, 4 for Sim3), and then contiguous arrays [B, width] of
one device and one dtype, float32 or float64. `NAME_backward(group_id, grad, *inputs)` returns a list with a gradient
for each input. The gradient for an element X is that for epsilon in exp(epsilon) X, followed by a zero.
"""

from rayknit import _core

_functions = _core._make_lie_functions(broadcasts=False)

expm = _functions["expm"]
expm_backward = _functions["expm_backward"]
logm = _functions["logm"]
logm_backward = _functions["logm_backward"]
inv = _functions["inv"]
inv_backward = _functions["inv_backward"]
mul = _functions["mul"]
mul_backward = _functions["mul_backward"]
adj = _functions["adj"]
adj_backward = _functions["adj_backward"]
adjT = _functions["adjT"]
adjT_backward = _functions["adjT_backward"]
act = _functions["act"]
act_backward = _functions["act_backward"]
act4 = _functions["act4"]
act4_backward = _functions["act4_backward"]
as_matrix = _functions["as_matrix"]
Jinv = _functions["Jinv"]
projector = _functions["projector"]
