"""What a schema does not say: which shapes fit together, and which arguments are worth trying.

A tensor is written as its sizes, "m n". "k < m" is k indices below m, and "m n < 1." has floats from 0 to 1.
A tuple lists the values to try, the usual one first.
"""

from typing import Any

import torch

Layout = dict[str, Any]

#: Stands for every required tensor that a layout does not name.
REST = "*"

INF = float("inf")

BY_NAME: dict[str, tuple[Any, ...]] = {
    "reduction": (1, 0, 2),
    "reduce": ("sum", "prod", "mean", "amax", "amin", "add", "multiply"),
    "rounding_mode": (None, "floor", "trunc"),
    "approximate": ("none", "tanh"),
    "ord": (2, 1, 0, -1, 3, INF, -INF),
    "p": (2, 1, 0, -1, INF, -INF),
    "correction": (1, 0),
    "dim": (0, 1, -1),
    "dims": (0, 1, -1),
    "dim0": (0,),
    "dim1": (1, 0),
    "dim2": (0, 1),
    "index": (0, -1),
    "diagonal": (0, 1, -1),
    "offset": (0, 1, -1),
    "start": (1, 0),
    "end": (3, -1),
    "step": (1, 2),
    "stride": (1, 2),
    "padding": (0, 1),
    "output_padding": (0,),
    "dilation": (1,),
    "groups": (1,),
    "ignore_index": (-100, 0),
    "padding_idx": (-1, 0),
    "interpolation_mode": (0, 1),
    "padding_mode": (0, 1),
    "min": (-1, 1),
    "max": (2, -1),
    "eps": (0.125,),
    "momentum": (0.25,),
    "output_mask": (True,),
    # An unsorted top-k has no defined order.
    "sorted": (True,),
    "non_blocking": (),
    "pin_memory": (),
    "check_errors": (),
}

BY_TYPE: dict[str, tuple[Any, ...]] = {
    "int": (2, 1),
    "number": (2, -1.5, 0),
    "float": (0.5,),
    "bool": (False, True),
    "ScalarType": (torch.float32, torch.int64, torch.bool),
}

#: For any op that `BY_OP` does not name. The first that runs is tried with every argument value.
GENERAL: list[Layout] = [{REST: "m n"}, {REST: "m m"}, {REST: "b m n"}, {REST: "b c m n"}, {REST: "b c 3 m n"}]

#: Operands of other ranks and lengths, tried with the usual argument values.
UNLIKE: list[Layout] = [{"self": "m n", REST: "n"}, {"self": "m 1", REST: "m n"}, {"self": "m", REST: ""}]

_MASKS = {"output_mask": ([True, True, True], [True, False, False])}
_NLL = {"self": "m c", "target": "m < c", "total_weight": " < 1.", "grad_output": ""}
_NLL_2D = {**_NLL, "self": "b c m 2", "target": "b m 2 < c"}
_CONVOLUTION: Layout = {
    "input": "b 2 4 6",
    "weight": "3 2 1 1",
    "bias": "3",
    "grad_output": "b 3 4 6",
    "bias_sizes": [3],
}
_CONVOLUTION |= {"stride": [1, 1], "padding": [0, 0], "dilation": [1, 1], "output_padding": [0, 0], "transposed": False}
_NORMS = {"input": "b 4 n", "grad_out": "b 4 n", "grad_output": "b 4 n", "weight": "4", "bias": "4"}
_STATISTICS = dict.fromkeys(("running_mean", "running_var", "save_mean", "save_invstd"), "4 < 1.")
_LAYER = {"input": "m n 4", "grad_out": "m n 4", "normalized_shape": [4], "mean": "m n 1", "rstd": "m n 1"}


def _images(dims: int) -> list[Layout]:
    sizes = {"input_size": [3, 2, *[3] * dims], "output_size": [4] * dims}
    return [{"grad_output": "3 2" + " 4" * dims, REST: "b 2" + " m" * dims, **sizes}]


#: The first pattern that matches the whole of an op's name, less an in-place op's "_", gives its layouts.
BY_OP: dict[str, list[Layout]] = {
    "_foreach_mm": [{"self": ["m k"], "mat2": ["k n"]}],
    "_foreach_.*": [{REST: "m"}],
    "_fused_adamw?": [{REST: ["m < 1."], "state_steps": [" < 1."], "max_exp_avg_sqs": [], "amsgrad": False}],
    "mm|addmm|_addmm_activation": [
        {"self": "m k", "mat2": "k n"},
        {"self": "m n", "mat1": "m k", "mat2": "k n"},
        {"self": "n", "mat1": "m k", "mat2": "k n"},
    ],
    "bmm|baddbmm": [{"self": "b m k", "mat2": "b k n"}, {"self": "b m n", "batch1": "b m k", "batch2": "b k n"}],
    "addbmm": [{"self": "m n", "batch1": "b m k", "batch2": "b k n"}],
    "mv|addmv": [{"self": "m n", "vec": "n"}, {"self": "m", "mat": "m n", "vec": "n"}],
    "addr": [{"self": "m n", "vec1": "m", "vec2": "n"}],
    "v?dot": [{REST: "m"}],
    "linalg_cross": [{REST: "m 3", "dim": -1}],
    "equal|is_same_size|isin|bucketize|searchsorted": [{REST: "m n"}, {"self": "m", "elements": "m", REST: "k"}],
    "cat|stack|block_diag|_chunk_cat": [{"tensors": ["m n", "m n"]}, {"tensors": ["m n", "k n"]}],
    "gather|scatter(_add|_reduce)?": [
        {REST: "m n", "index": "m n < 2"},
        {"self": "m n", "index": "1 n < m", "src": "1 n"},
        {"self": "m 6", "index": "1 4 < m", "src": "1 4"},
        {"self": "m", "index": "k < m", "src": "k"},
    ],
    "index_(select|fill|add|copy|reduce)": [
        {"self": "m n", "index": "2 < m", "source": "2 n", "value": "", "reduce": ("prod", "mean", "amax")}
    ],
    "(_unsafe_)?index|_?(unsafe_)?index_put(_impl)?": [
        {"self": "m n", "indices": ["2 < m"], "values": "2 n"},
        {"self": "m n", "indices": [None, "2 < n"], "values": "m 1"},
        {"self": "m n b", "indices": ["2 < m", None, "2 < b"], "values": "n"},
    ],
    "take": [{"self": "m n", "index": "k < m"}],
    "masked_fill": [{REST: "m n", "value": ""}],
    "embedding": [{"weight": "m n", "indices": "k < m"}, {"weight": "m n", "indices": "b k < m"}],
    "embedding_dense_backward": [{"grad_output": "m n", "indices": "m < 3", "num_weights": 3}],
    "nll_loss(_forward|_backward)?": [_NLL, {**_NLL, "weight": "c < 1."}, {**_NLL, "grad_output": "m", "reduction": 0}],
    "nll_loss2d_(forward|backward)": [_NLL_2D, {**_NLL_2D, "weight": "c < 1."}],
    "multi_margin_loss": [{**_NLL, "p": (1, 2)}],
    "binary_cross_entropy.*": [{REST: "m n < 1."}, {REST: "m n < 1.", "weight": "n"}],
    ".*_loss_backward": [{REST: "m n", "grad_output": ""}, {REST: "m n", "reduction": 0}],
    "convolution(_backward)?": [
        {**_CONVOLUTION, **_MASKS},
        {**_CONVOLUTION, **_MASKS, "weight": "3 2 3 3", "padding": [1, 1]},
    ],
    ".*batch_norm.*": [{**_NORMS, **_STATISTICS, **_MASKS}],
    "native_group_norm(_backward)?": [
        {**_NORMS, "input": "3 4 5", "grad_out": "3 4 5", REST: "3 2", "N": 3, "C": 4, "HxW": 5, "group": 2}
    ],
    "native_layer_norm.*|_fused_rms_norm.*": [_LAYER, {**_LAYER, "weight": "4", "bias": "4"}],
    "_?(unsafe_)?view(_copy)?|reshape": [
        {"self": "5 6", **dict.fromkeys(("size", "shape"), ([30], [5, 2, 3], [6, 5], [5, 1, -1]))},
        {"self": "4 3", **dict.fromkeys(("size", "shape"), ([12], [2, 2, 3], [2, 6]))},
    ],
    # These two kernels trust their arguments, and read out of bounds if they do not fit.
    "_reshape_alias": [{"self": "5 6", "size": [30], "stride": [1]}],
    "_weight_norm_interface": [{"v": "m n", "g": "m 1", "dim": 0}],
    "view_as_complex": [{"self": "m 2"}],
    "expand(_copy)?": [{"self": "5 1", "size": ([5, 4], [2, -1, 3])}],
    "new_.*": [{"self": "5 4", "size": ([5, 4], [3])}],
    "as_strided(_copy)?": [{"self": "5 4", "size": [5, 4], "stride": ([4, 1], [1, 5])}],
    "squeeze(_copy)?": [{"self": "m 1 2"}],
    "permute(_copy)?": [{"self": "b m n", "dims": ([2, 0, 1], [0, -1, 1])}],
    "repeat": [{"self": "m n", "repeats": ([2, 1], [1, 1], [2, 1, 2])}],
    "roll": [{"self": "m n", "shifts": [1], "dims": ([0], [-1], [])}],
    "rot90": [{"self": "m n", "dims": [0, 1]}],
    "(unsafe_)?split_with_sizes(_copy)?": [{"self": "5 n", "split_sizes": [2, 3]}],
    "constant_pad_nd": [{"self": "m n", "pad": ([1, 1], [0, 0, 1, 0], [-1, 1], [0, 0])}],
    "select_backward": [{"grad_output": "5", "input_sizes": ([4, 5], [5, 5])}],
    "slice_backward": [{"grad_output": "2 5", "input_sizes": [4, 5]}],
    "diagonal_backward": [{"grad_output": "5 3", "input_sizes": [3, 3, 5]}],
    "select_scatter": [{"self": "m m", "src": "m"}],
    "slice_scatter": [{"self": "5 n", "src": "2 n", "start": 1, "end": 3}, {REST: "m n"}],
    "diagonal_scatter": [{"self": "m m n", "src": "n m"}],
    "histc": [{"self": "m n", "bins": 3}],
    "glu": [{"self": "4 6"}],
    "(reflection|replication)_pad.d": [{"self": "b c m n", "padding": (1, 0)}, {"self": "b m n", "padding": (1, 0)}],
    "grid_sampler_2d.*": [{"input": "b c 3 3", "grid": "b m n 2", "grad_output": "b c m n"}],
    "grid_sampler_3d.*": [{"input": "b c 3 3 3", "grid": "b m 2 2 3", "grad_output": "b c m 2 2"}],
    "_?upsample_.*1d.*": _images(1),
    "_?upsample_.*2d.*": _images(2),
    "_?upsample_.*3d.*": _images(3),
    "max_pool2d_with_indices_backward": [{"self": "b c 3 3", "grad_output": "b c 2 2", "indices": "b c 2 2 < 9"}],
    ".*pool2d": [{REST: "b 4 5"}, {REST: "b c 4 5"}],
    ".*pool3d": [{REST: "b c 3 3 4"}],
}
