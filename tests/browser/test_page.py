"""Opens HTML reports in headless Chromium. Screenshots are left in build/screenshots."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).parents[2]
PROGRAM = ROOT / "build" / "shardsim"
MISTAKES = {
    scenario["name"]: {key: value for key, value in scenario.items() if key != "expect_failure"}
    for scenario in json.loads((ROOT / "scenarios" / "mistakes.json").read_text())
}


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def report(browser, tmp_path, request):
    """Runs scenarios and opens their page, which must then neither throw nor ask for another file."""
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    complaints = []
    page.on("pageerror", complaints.append)
    page.on("console", lambda message: complaints.append(message.text))
    page.on("request", lambda asked: asked.is_navigation_request() or complaints.append(asked.url))

    def run(scenarios, *flags, status):
        source = scenarios if isinstance(scenarios, Path) else tmp_path / "checks.json"
        if source != scenarios:
            source.write_text(json.dumps(scenarios, indent=1))
        html = tmp_path / "report.html"
        command = [PROGRAM, "run", source.name, "--format", "html", "--output", html, *flags]
        assert subprocess.run(command, cwd=source.parent).returncode == status
        page.goto(html.as_uri())
        return page

    yield run
    page.screenshot(path=ROOT / "build" / "screenshots" / f"{request.node.name}.png", full_page=True)
    page.close()
    assert complaints == []


def cells(figure):
    return [row.locator("td").all_inner_texts() for row in figure.locator("tr").all()[1:]]


def test_every_shipped_scenario_opens(report):
    page = report(ROOT / "scenarios", status=0)
    links = page.locator("nav a").all()
    assert len(links) > 10
    for link in links:
        link.click()
        expect(page.locator("h2")).to_have_text(link.inner_text())
        assert page.locator("main section").count() > 0
    expect(page.locator("header")).to_contain_text("NOT run")


def test_failures_and_input_errors_come_first(report):
    good = {"name": "good", "rules": {"op": "neg", "inputs": [["n"]], "claims": "R -> R"}}
    page = report([good, {"rulez": []}, MISTAKES["a mean of means"]], status=2)
    expect(page.locator("nav a")).to_have_text(["FAIL a mean of means", "PASS good"])
    expect(page.locator("aside")).to_contain_text('did you mean "rules"')
    expect(page.locator(".grid .blamed")).to_have_text("even")


def test_a_report_of_nothing_but_an_error(report):
    expect(report({}, status=2).locator("aside")).to_contain_text("nothing to check")


def test_a_plan_shows_each_layout(report):
    move = {"shape": [5, 4], "from": ["S(0)", "P(sum)"], "to": ["S(0)", "S(1)"]}
    page = report({"mesh": {"shape": [2, 2], "names": ["dp", "tp"]}, "redistributions": [move]}, status=0)
    before, after = page.locator("#plans figure").all()
    assert cells(before) == [["0,1"], ["2,3"]]
    assert cells(after) == [["0", "1"], ["2", "3"]]
    expect(after.locator("th")).to_have_text(["", "0:2", "2:4", "0:3", "3:5"])
    expect(page.locator(".step")).to_contain_text("reduce_scatter over tp")


def test_a_wrong_plan_shows_where_it_goes_wrong(report):
    figures = report(MISTAKES["gathers in the wrong order"], status=1).locator("#plans figure")
    assert cells(figures.nth(1)) == [["0,2", "1,3", "0,2", "1,3"]]
    expect(figures.locator("figcaption")).to_have_text(
        ["[S(0), S(0)]", "", "out of order, or padded, on ranks 0-3", "[R, R]"]
    )


def test_a_plan_of_a_sweep_can_be_found(report):
    page = report(ROOT / "scenarios" / "quickstart.json", status=0)
    page.get_by_placeholder("Find a plan").fill("[S(1), S(0)] -> [R, R]")
    expect(page.locator("#plans figcaption")).to_have_text(["[S(1), S(0)]", "[R, R]"])


def test_a_verdict_opens_a_counterexample_that_replays(report):
    page = report({"rules": [{"op": "mean", "inputs": [["n"]]}]}, status=0)
    expect(page.locator(".grid button")).to_have_count(6 * 5)
    expect(page.get_by_title("P(sum) -> P(sum)")).to_have_text("always")
    for rule, verdict in [("S(0) -> P(avg)", "even"), ("P(max) -> P(max)", "invalid")]:
        page.get_by_title(rule).click()
        expect(page.locator(".verdict h4")).to_have_text(f"{rule}: {verdict}")
        expect(page.locator(".verdict")).to_contain_text("one device gives")
        scenario = page.locator(".replay").text_content()
        assert rule in scenario
        assert subprocess.run([PROGRAM, "run", "-"], input=scenario, text=True).returncode == 1


def test_the_grid_tells_proved_from_tested(report):
    page = report({"rules": [{"op": "neg", "inputs": [{"shape": ["n"], "dtype": "int64"}]}]}, status=0)
    for rule, mark, words in [
        ("P(sum) -> P(sum)", "\u2713", "neg is linear"),
        ("P(max) -> P(min)", "?", "Only tested"),
    ]:
        button = page.get_by_title(rule)
        assert mark in button.evaluate("cell => getComputedStyle(cell, '::after').content")
        button.click()
        expect(page.locator(".verdict .proof")).to_contain_text(words)


def test_the_timeline_marks_a_mismatch(report):
    marked = report(MISTAKES["collectives in swapped order"], status=1).locator(".timeline .mismatch")
    assert [cell.locator("span").last.inner_text() for cell in marked.all()] == ["a", "b"]


def test_the_timeline_marks_a_cycle(report):
    page = report(MISTAKES["a ring in which all send first"], status=1)
    expect(page.locator(".timeline .cycle em")).to_have_text([f"cycle: waits for rank {rank}" for rank in (1, 2, 0)])
    expect(page.locator(".timeline .unreached b")).to_have_text(["recv"] * 3)


def test_the_timeline_marks_the_cycle_of_each_parallel_group(report):
    steps = [
        {"op": "to_local", "in": "K", "out": "k"},
        {"op": "send", "in": "k", "args": {"mesh_dim": "cp", "shift": 1}},
        {"op": "recv", "out": "next", "args": {"mesh_dim": "cp", "shift": 1, "shape": [4]}},
    ]
    scenario = {"mesh": {"shape": [2, 2], "names": ["cp", "tp"]}, "tensors": {"K": {"shape": [4]}}, "steps": steps}
    marks = report(scenario, status=1).locator(".timeline .cycle em")
    expect(marks).to_have_text([f"cycle: waits for rank {rank}" for rank in (2, 3, 0, 1)])


def test_one_stray_rank_of_16384_is_in_view(report):
    def reduce(op, **when):
        return {"op": "all_reduce", "in": "x", "out": "y", "args": {"mesh_dim": "tp", "reduce_op": op}, **when}

    scenario = {
        "mesh": {"shape": [2048, 8], "names": ["dp", "tp"]},
        "tensors": {"X": {"shape": [4]}},
        "steps": [{"op": "to_local", "in": "X", "out": "x"}]
        + [reduce("sum")] * 100
        + [reduce("max", when={"ranks": [12345]}), reduce("sum")],
    }
    page = report(scenario, status=1)
    rows = page.locator(".timeline tr", has=page.locator(".mismatch"))
    expect(rows.locator("th")).to_have_text(["ranks 12344, 12346-12351", "rank 12345"])
    rows.last.locator(".mismatch").click()
    expect(page.locator("#timeline")).to_contain_text("rank 12345, call 100: all_reduce (max) over tp")


def test_the_405b_step_stays_small_and_finds_any_rank(report, tmp_path):
    source = ROOT / "scenarios" / "llama3_405b.json"
    page = report(source, status=0)
    assert (tmp_path / "report.html").stat().st_size < 2**21
    assert page.locator("body *").count() < 2000

    printed = subprocess.run([PROGRAM, "run", source, "--format", "json"], capture_output=True).stdout
    last = next(ranks for ranks in json.loads(printed)["scenarios"][0]["memory"] if ranks["ranks"].endswith("16383"))
    page.locator("#usage").get_by_placeholder("Find a rank").fill("16383")
    row = page.locator(".usage tr").nth(1)
    expect(row.locator("th")).to_have_text(last["ranks"])
    assert row.locator("meter").nth(1).evaluate("meter => meter.value") == last["parameter_bytes"]
    page.locator("canvas").click(position={"x": 1, "y": 1})
    expect(row.locator("th")).to_contain_text("ranks 0-")

    page.locator("#timeline input[type=range]").fill("1000")
    expect(page.locator(".timeline tr").first.locator("th").nth(1)).to_have_text("1000")


def test_names_stay_text(report):
    name = "</script><!--<img src=x onerror=console.log(1)>{}&amp;"
    scenario = {
        "name": name,
        "mesh": {"shape": [2], "names": [name]},
        "ops": {name: {"in": "a", "out": "b", "steps": {"op": "neg", "in": "a", "out": "b"}}},
        "rules": {"op": name, "inputs": [["n"]], "claims": "S(0) -> R"},
        "redistributions": {"shape": [4], "from": "P(sum)", "to": "R"},
        "tensors": {name: {"shape": [4], "placements": "S(0)"}},
        "steps": {"op": "redistribute", "in": name, "out": name, "args": {"placements": "R"}},
    }
    page = report(scenario, status=1)
    for part in ["h2", ".failure", "#rules", "#plans", "#timeline", "#usage", "#tensors"]:
        expect(page.locator(part)).to_contain_text(name)
    assert page.locator("img").count() == 0


def test_a_scripts_modules_open_at_those_that_depart(report, tmp_path):
    """The tree is put into a scenario's page, since only PyTorch can launch a script."""
    page = report(MISTAKES["a mean of means"], status=1)
    tree = [
        {"name": "layers.0.mlp.up", "type": "Linear", "error": "1e-07", "departs": False},
        {"name": "layers.1.mlp.up", "type": "Linear", "error": None, "departs": False},
        {"name": "layers.1.mlp.up.weight", "type": "", "error": "0.5", "departs": True},
    ]
    html = tmp_path / "report.html"
    html.write_text(html.read_text().replace('"tree": []', f'"tree": {json.dumps(tree)}'))
    page.reload()
    expect(page.locator(".tree .fail")).to_have_text("gradient 0.5")
    expect(page.locator(".tree .fail")).to_be_visible()
    expect(page.locator(".tree").get_by_text("output not compared")).to_be_visible()
    expect(page.locator(".tree .pass")).to_have_text("output 1e-07")
    expect(page.locator(".tree .pass")).to_be_hidden()
