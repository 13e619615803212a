"""The 8-bit and 16-bit dtypes, against PyTorch itself."""

import itertools
import math

import pytest

import shardsim

torch = pytest.importorskip("torch")

FLOAT8 = ["float8_e4m3fn", "float8_e5m2"]
SMALL = ["uint8", "int8", "int16"]
OTHERS = ["bool", "int32", "int64", "float16", "bfloat16", "float32", "float64"]


def name_of(dtype):
    return str(dtype).removeprefix("torch.")


def numbers(tensor):
    return (tensor.double() if tensor.is_floating_point() else tensor).flatten().tolist()


def run(op, operands, args, wanted=None, placements="R"):
    tensors = {
        f"x{i}": {"shape": list(x.shape), "dtype": name_of(x.dtype), "data": numbers(x)} for i, x in enumerate(operands)
    }
    tensors["x0"]["placements"] = placements
    step = {"op": op, "in": list(tensors), "args": args, "out": "y"}
    if wanted is not None:
        step["expect"] = {"dtype": name_of(wanted.dtype), "shape": list(wanted.shape), "data": numbers(wanted)}
    exact = {"rtol": 0 if wanted is None or wanted.dtype != torch.float32 or op == "to" else 1e-6, "atol": 0}
    return shardsim.run({"mesh": {"shape": [2]}, "tolerance": exact, "tensors": tensors, "steps": [step]})


def agrees(op, operands, args, call):
    """Both refuse the call, or both give the same elements. Says whether PyTorch took it."""
    try:
        wanted = call(*operands)
    except (RuntimeError, NotImplementedError):
        with pytest.raises(shardsim.InputError):
            run(op, operands, args)
            pytest.fail(f"{op} took {[x.dtype for x in operands]} and {args}")
        return False
    for placements in ["R", *(f"S({dim})" for dim in range(operands[0].ndim))]:
        report = run(op, operands, args, wanted, placements)
        assert report.passed, f"{op} of {[x.dtype for x in operands]} and {args}\n{report}"
    return True


def every(dtype):
    bits = torch.arange(256 ** getattr(torch, dtype).itemsize)
    return bits.to(torch.uint8 if len(bits) == 256 else torch.int16).view(getattr(torch, dtype))


def cast_agrees(values, dtype):
    assert agrees("to", [values], {"dtype": dtype}, lambda x: x.to(getattr(torch, dtype)))


@pytest.mark.parametrize("source", [*FLOAT8, "uint8", "int8"])
def test_every_value_of_8_bits_is_cast_as_pytorch_casts_it(source):
    values = every(source)
    for target in FLOAT8 + SMALL + OTHERS:
        # C leaves a float that no integer holds undefined.
        is_defined = getattr(torch, target).is_floating_point or target == "bool"
        cast_agrees(values if is_defined else values[values.float().isfinite()], target)


@pytest.mark.parametrize("target", FLOAT8)
def test_float8_is_rounded_as_pytorch_rounds_it(target):
    codes = every(target).float()
    grid = codes[codes.isfinite()].unique()
    beyond = 2 * grid[-1:] - grid[-2:-1]
    grid = torch.cat([-beyond, grid, beyond])
    ties = (grid[1:] + grid[:-1]) / 2
    near = [torch.nextafter(ties, torch.tensor(side)) for side in (-math.inf, math.inf)]
    extremes = torch.tensor([math.inf, -math.inf, math.nan, 3e38, -3e38, 1e-45, -1e-45])
    cast_agrees(torch.cat([grid, ties, *near, extremes]), target)
    cast_agrees(torch.cat([ties.double() * (1 + 2**-40), ties.double() * (1 - 2**-40)]), target)
    for source in ("float16", "bfloat16", "int16"):
        cast_agrees(every(source), target)


@pytest.mark.parametrize("target", SMALL)
def test_small_integers_wrap_in_a_cast(target):
    values = torch.tensor([0, 1.5, 127.9, 128, 200.2, 255.5, 256, 300.7, 32767, 32768, 65537, 2e9], dtype=torch.float64)
    for source in ("float32", "float64", "int32", "int64"):
        cast_agrees(torch.cat([values, -values]).to(getattr(torch, source)), target)


def sample(dtype, shape=(3, 4)):
    values = torch.tensor([1, 100, -44, 7, 127, -128, 3, -1, 90, 2, 5, -77, 64, 9, 11, -13][: math.prod(shape)])
    return values.reshape(shape).to(getattr(torch, dtype))


@pytest.mark.parametrize("narrow", FLOAT8 + SMALL)
def test_promotion(narrow):
    for other, op, shape in itertools.product(FLOAT8 + SMALL + OTHERS, ["add", "mul", "eq", "maximum"], [(3, 4), ()]):
        second = sample(other).flip(0) if shape else torch.tensor(300).to(getattr(torch, other))
        if narrow in FLOAT8 and not shape:
            continue  # There PyTorch goes by which of its kernels reads a lone number.
        if "float16" not in other:
            agrees(op, [sample(narrow), second], {}, getattr(torch, op))
        if shape and op == "add":
            agrees("cat", [sample(narrow), second], {}, lambda a, b: torch.cat([a, b]))


@pytest.mark.parametrize("dtype", [*SMALL, "int32"])
@pytest.mark.parametrize("number", [3, -1, 200, -129, 300, -300, 40000, 2**32 + 44])
def test_a_number_out_of_range_wraps_or_is_refused(dtype, number):
    x = sample(dtype)
    for op in ("add", "sub", "mul", "div", "eq", "lt", "ge", "remainder"):
        assert agrees(op, [x], {"other": number}, lambda x, op=op: getattr(torch, op)(x, number))
    floor = {"other": number, "rounding_mode": "floor"}
    assert agrees("div", [x], floor, lambda x: x.div(number, rounding_mode="floor"))
    agrees("add", [x, x], {"alpha": number}, lambda a, b: a.add(b, alpha=number))
    agrees("clamp", [x], {"max": number}, lambda x: x.clamp(max=number))
    agrees("masked_fill", [x, x > 5], {"value": number}, lambda x, mask: x.masked_fill(mask, number))
    agrees("where", [x > 5, x], {"other": number}, lambda mask, x: torch.where(mask, x, number))
    agrees("full_like", [x], {"fill_value": number}, lambda x: torch.full_like(x, number))
    padding = {"pad": [1, 0], "value": number}
    agrees("constant_pad_nd", [x], padding, lambda x: torch.constant_pad_nd(x, [1, 0], number))


@pytest.mark.parametrize("dtype", FLOAT8 + SMALL)
def test_ops_are_taken_or_refused_as_pytorch_does(dtype):
    x, square, index = sample(dtype), sample(dtype, (4, 4)), torch.tensor([2, 0, 2])
    unary = "abs neg relu sign square clone t sum prod amax amin argmax any all mean sqrt tril zeros_like logical_not"
    taken = [agrees(op, [x], {}, getattr(torch, op)) for op in unary.split() if (op, dtype) != ("sqrt", "int8")]
    taken += [
        agrees("mm", [x, square], {}, torch.mm),
        agrees("matmul", [x[None], square], {}, torch.matmul),
        agrees("bmm", [x[None], square[None]], {}, torch.bmm),
        agrees("linear", [x, square], {}, torch.nn.functional.linear),
        agrees("cumsum", [x], {"dim": 1}, lambda x: x.cumsum(1)),
        agrees("sum", [x], {"dtype": "float32"}, lambda x: x.sum(dtype=torch.float32)),
        agrees("mean", [x], {"dtype": "float32"}, lambda x: x.mean(dtype=torch.float32)),
        agrees("index_select", [x, index], {"dim": 0}, lambda x, index: x.index_select(0, index)),
        agrees("embedding", [x, index], {}, torch.embedding),
        agrees("gather", [x, index[None]], {"dim": 0}, lambda x, index: x.gather(0, index)),
        agrees("roll", [x], {"shifts": [1], "dims": [0]}, lambda x: x.roll(1, 0)),
        agrees("stack", [x, x], {}, lambda a, b: torch.stack([a, b])),
        agrees("where", [sample("int32") > 5, x, x.flip(0)], {}, torch.where),
    ]
    assert any(taken) and not all(taken)
