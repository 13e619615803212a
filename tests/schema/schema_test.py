"""Holds scenario.schema.json against the loader. Usage: schema_test.py SHARDSIM"""

import json
import re
import subprocess
import sys
import unittest
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jsonschema import Draft7Validator

SCENARIOS = Path(__file__).parents[2] / "scenarios"
SCHEMA = json.loads((SCENARIOS / "scenario.schema.json").read_text())
VALIDATOR = Draft7Validator(SCHEMA)
# Near no real name, so that the loader lists them all.
STRANGER = "@" * 40

Json = Any


def shardsim(*arguments: str, text: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run([BINARY, *arguments], input=text, capture_output=True, text=True, check=False)


def loader_errors(scenarios: list[Json]) -> list[str]:
    """One for each scenario, and empty where it has none."""
    found = dict(re.findall(r"<stdin>:\d+:\d+: \[(\d+)\](.*)", shardsim("run", "-", text=json.dumps(scenarios)).stderr))
    return [found.get(str(index), "") for index in range(len(scenarios))]


def choices_in(error: str) -> set[str]:
    _, found, choices = error.rpartition(STRANGER)
    if not found:
        raise AssertionError(f"the loader did not get as far as the unknown name: {error}")
    return set(re.findall(r'"([^"]+)"', choices[1:]))


def closed_objects(schema: Json) -> Iterator[Json]:
    if isinstance(schema, dict) and schema.get("additionalProperties") is False:
        yield schema
    if isinstance(schema, dict | list):
        for part in schema.values() if isinstance(schema, dict) else schema:
            yield from closed_objects(part)


def names_of(definition: str) -> list[str]:
    return SCHEMA["definitions"][definition]["enum"]


def program(step: Json, tensor: Json = None, **more: Json) -> Json:
    return {"mesh": {"shape": [2]}, "tensors": {"x": {"shape": [2], **(tensor or {})}}, "steps": [step], **more}


def neg(**more: Json) -> Json:
    return {"op": "neg", "in": "x", "out": "y", **more}


def rule(**more: Json) -> Json:
    return {"rules": [{"op": "neg", "inputs": [["n"]], "world_sizes": 2, "claims": "R -> R", **more}]}


def move(**more: Json) -> Json:
    return {"mesh": {"shape": [2]}, "redistributions": [{"shape": [2], "from": "R", "to": "R", **more}]}


def least_operands() -> dict[str, int]:
    """By op, from `shardsim ops`, which puts brackets round those that may be left out."""
    ops, _steps = shardsim("ops").stdout.split("\n\n")
    lines = re.findall(r"^(\S+) +in: (.*?)(?:  args: .*)?$", ops, re.MULTILINE)
    return {name: sum(not one.startswith("[") for one in operands.split(", ")) for name, operands in lines}


def scenarios_with(key: dict[str, int]) -> list[Json]:
    """One for each kind of object, with `key` in that object."""
    plan_ops = SCHEMA["definitions"]["plan_step"]["properties"]["op"]["enum"]
    own_op = {"in": "x", "out": "y", "steps": [neg()]}
    return [
        program(neg(), **key),
        program(neg(), mesh={"shape": [2], **key}),
        program(neg(), meshes={"m": key}),
        program(neg(), meshes={"m": {"slice": "0", "expect": key}}),
        program(neg(), ops={"f": {**own_op, **key}}),
        program(neg(), ops={"f": {**own_op, "steps": [neg(**key)]}}),
        program(neg(), tolerance=key),
        program(neg(), links={"0": key}),
        program(neg(), expect_failure=key),
        program(neg(), key),
        program(neg(**key)),
        program(neg(when=key)),
        program(neg(source=key)),
        program(neg(expect=key)),
        program(neg(expect={"collectives": key})),
        program(neg(expect={"gradient": key})),
        program({"repeat": 1, **key}),
        rule(**key),
        rule(inputs=[key]),
        move(**key),
        move(expect=key),
        *(move(plan=[{"op": op, "mesh_dim": "0", **key}]) for op in plan_ops if op != "exchange"),
        move(plan=[{"op": "exchange", **key}]),
        move(plan=[{"op": "exchange", "sends": [key]}]),
        *(program({"op": op, "args": key}) for op in names_of("step_name")),
        *(program({"op": op, "in": ["x"] * count, "args": key}) for op, count in least_operands().items()),
    ]


BAD = [
    {},
    7,
    {"steps": [neg()]},
    rule() | {"tensors": {}},
    rule() | {"version": 2},
    rule() | {"name": 3},
    rule() | {"seed": 0.5},
    rule() | {"expect_failure": {"kind": []}},
    rule() | {"expect_failure": {"at": "y"}},
    rule(inputs=[]),
    rule(inputs=[[-1]]),
    rule(inputs=[["2n"]]),
    rule(claims=["S(0)"]),
    rule(expect={}),
    rule(expect={"R -> R": "often"}),
    rule(world_sizes=[1025]),
    rule(mesh_shapes=[[2, 2]]),
    move(to="X"),
    move(plan=[{"op": "all_gather", "mesh_dim": "0"}]),
    move(plan=[{"op": "permute_ranks", "mesh_dim": "0", "shift": 1, "pairs": [[0, 1]]}]),
    move(plan=[{"op": "permute_ranks", "mesh_dim": "0", "pairs": [[0, 1, 0]]}]),
    move(expect={"max_bytes": -1}),
    program(neg(), mesh={"shape": [0]}),
    program(neg(), mesh={"shape": [1] * 9}),
    program(neg(), mesh={"shape": [2], "ranks": [0, 0]}),
    program(neg(), meshes={"m": {"slice": "0", "flatten": "0"}}),
    program(neg(), meshes={"m": {"slice": "0", "shape": [2]}}),
    program(neg(), meshes={"m": {"unflatten": "0", "shape": [2]}}),
    program(neg(), ops={"f": {"in": "x", "steps": [neg()]}}),
    program(neg(), iterations=0),
    program(neg(), tolerance={"rtol": -1}),
    program(neg(), links={"0": {"latency": 0}}),
    program(neg(), {"shape": [2.5]}),
    program(neg(), {"shape": [1] * 11}),
    program(neg(), {"dtype": "float8"}),
    program(neg(), {"placements": [0]}),
    program(neg(), {"data": [1, "two"]}),
    program(neg(), {"data": [1, 2], "init": "ones"}),
    program(neg(), {"range": [1]}),
    program(neg(), {"requires_grad": "yes"}),
    program({"in": "x"}),
    program(neg(out="")),
    program(neg(when={"ranks": []})),
    program(neg(op="sum", args={"dim": 0.5})),
    program(neg(op="gelu", args={"approximate": "exact"})),
    program({"repeat": 2, "steps": [{"repeat": 2, "index": 7, "steps": [neg()]}]}),
    program({"recompute": "yes", "steps": [neg()]}),
]

GOOD = [
    program(neg(op="aten.neg.default"), {"shape": 2.0, "dtype": "torch.bfloat16", "placements": "(Shard(dim=0),)"}),
    program(neg(op="f"), ops={"f": {"in": "x", "out": "y", "steps": neg(op="torch.neg")}}),
    program(neg(op="sum", args={"dim": 0.0, "dtype": None}, expect={"placements": {"0": "R"}})),
    program({"op": "_foreach_mul", "in": [["x"]], "out": "y", "args": {"scalar": 2}}),
    program({"repeat": 2, "steps": {"repeat": "i + 1", "index": "j", "steps": neg(when={"ranks": "{j}", "if": "j"})}}),
    rule(claims="shard(0) → Shard(0)", inputs={"shape": "n", "dtype": "bf16"}),
    move(plan={"op": "permute_ranks", "mesh_dim": "0", "pairs": [0, 1]}, description="a lone pair"),
]


class SchemaTest(unittest.TestCase):
    def test_it_is_a_schema(self) -> None:
        self.assertTrue(Draft7Validator(Draft7Validator.META_SCHEMA).is_valid(SCHEMA))

    def test_the_shipped_scenarios_are_valid(self) -> None:
        paths = [path for path in SCENARIOS.glob("*.json") if not path.name.endswith(".schema.json")]
        self.assertTrue(paths)
        for path in paths:
            document = json.loads(path.read_text())
            with self.subTest(path.name):
                self.assertEqual([error.message for error in VALIDATOR.iter_errors(document)], [])
                if isinstance(document, dict):
                    self.assertEqual(document["$schema"], "scenario.schema.json")

    def test_each_object_has_the_keys_of_the_loader(self) -> None:
        scenarios = scenarios_with({STRANGER: 0})
        reached = set()
        for scenario, error in zip(scenarios, loader_errors(scenarios), strict=True):
            with self.subTest(scenario):
                [closed] = [
                    fault.schema
                    for fault in VALIDATOR.iter_errors(scenario)
                    if fault.validator == "additionalProperties"
                ]
                self.assertEqual(set(closed["properties"]), choices_in(error))
                reached.add(id(closed))
        self.assertEqual([closed for closed in closed_objects(SCHEMA) if id(closed) not in reached], [])

    def test_each_word_has_the_choices_of_the_loader(self) -> None:
        scenarios = [
            rule() | {"expect_failure": {"kind": STRANGER}},
            rule() | {"expect_warnings": STRANGER},
            rule(assume=STRANGER),
            rule(expect={"R -> R": STRANGER}),
            move(plan={"op": STRANGER, "mesh_dim": "0"}),
            program(neg(), {"init": STRANGER}),
        ]
        for scenario, error in zip(scenarios, loader_errors(scenarios), strict=True):
            with self.subTest(scenario):
                [fault] = VALIDATOR.iter_errors(scenario)
                self.assertEqual(set(fault.validator_value), choices_in(error))

    def test_it_names_the_ops_of_the_binary(self) -> None:
        self.assertEqual(names_of("op_name"), list(least_operands()))

    def test_both_refuse_bad_input(self) -> None:
        for scenario, error in zip(BAD, loader_errors(BAD), strict=True):
            with self.subTest(scenario):
                self.assertNotEqual(error, "")
                self.assertFalse(VALIDATOR.is_valid(scenario))

    def test_both_take_loose_input(self) -> None:
        # The bad cases are each one change from these three.
        scenarios = [program(neg()), rule(), move(), *GOOD]
        self.assertEqual([error.message for error in VALIDATOR.iter_errors(scenarios)], [])
        self.assertEqual(loader_errors(scenarios), [""] * len(scenarios))


if __name__ == "__main__":
    BINARY = sys.argv.pop(1)
    unittest.main()
