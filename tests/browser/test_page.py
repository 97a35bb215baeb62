"""The views in detail, through the HTML export."""

import sys
from dataclasses import fields, is_dataclass, replace

import pytest
from playwright.sync_api import expect

import sot_notebook
import sot_notebook.engine as paddle
from sot_notebook.trace.format import schema
from sot_notebook.trace.numerics import Numerics, OperatorCount
from sot_notebook.trace.translation import FailedGuard, Kernel, Path
from tests.views import runs

pytestmark = pytest.mark.browser

MARKUP = "</script><img src=x onerror=alert(1)><!--"


def pane(page, name):
    return page.get_by_role("region", name=name, exact=True)


def with_markup(record):
    """A copy in which every free text, from source lines to messages, ends in markup."""

    def changed(value, shape):
        if isinstance(value, str):
            return value if getattr(shape, "choices", ()) else value + MARKUP
        if isinstance(value, tuple):
            return tuple(changed(item, None) for item in value)
        return with_markup(value) if is_dataclass(value) else value

    shapes = schema.shape_of(type(record)).fields
    values = {f.name: changed(getattr(record, f.name), shapes[f.name]) for f in fields(record)}
    return replace(record, **values)


def test_markup_stays_text_and_every_view_fits_a_sidebar(export, tmp_path):
    for run in (runs.translation(), runs.diagnosis(), runs.comparison(tmp_path)):
        page = export(with_markup(run))
        page.set_viewport_size({"width": 300, "height": 800})
        expect(page.get_by_role("tab").first).to_be_visible()
        for tab in page.get_by_role("tab").all():
            tab.click()
            expect(page.get_by_role("tabpanel", name=tab.inner_text())).to_contain_text(MARKUP)
            assert page.locator("img").count() == 0
            assert page.evaluate("document.documentElement.scrollWidth") == 300


def test_the_colours_follow_the_theme(export):
    page = export(runs.diagnosis())
    for scheme, paper in (("light", "rgb(255, 255, 255)"), ("dark", "rgb(27, 29, 33)")):
        page.emulate_media(color_scheme=scheme)
        expect(page.locator(".sot")).to_have_css("background-color", paper)


def test_over_out_and_the_next_break(export):
    page = export(runs.translation(), "Steps")
    line = pane(page, "Source").locator("[aria-current=true]")
    pane(page, "Source").get_by_text("block", exact=True).click()
    page.get_by_role("button", name="Over").click()
    expect(line).to_contain_text("if h.sum() > 0:")
    expect(pane(page, "Locals").locator(".sot-changed")).to_contain_text("h Tensor(float32[2])")

    while "def forward" not in pane(page, "Source").inner_text():
        before = page.locator("output").inner_text()
        page.keyboard.press("ArrowLeft")
        expect(page.locator("output")).not_to_have_text(before)
    expect(pane(page, "Call stack")).to_contain_text("h = block(x) * scale")
    page.get_by_role("button", name="Out").click()
    expect(line).to_contain_text("h = block(x) * scale")
    page.keyboard.press("b")
    expect(line).to_contain_text("if h.sum() > 0:")
    expect(page.locator(".sot-instruction")).to_contain_text("Takes the top value as a condition")


def test_library_steps_are_skipped_until_asked_for(export):
    run = runs.translation()
    hidden = replace(run.steps[1], location=replace(run.steps[1].location, library=True))
    page = export(replace(run, steps=(run.steps[0], hidden, *run.steps[2:])), "Steps")
    page.get_by_role("button", name="Forward").click()
    expect(page.locator("output")).to_contain_text("3 of")
    page.get_by_label("Library code").check()
    page.get_by_role("button", name="Back").click()
    expect(page.locator("output")).to_contain_text("2 of")


def test_what_was_not_observed_is_not_shown_as_empty(export):
    run = runs.translation()
    blind = replace(run.steps[0], stack=None, locals=None, exceptions=None, handlers=None)
    page = export(replace(run, steps=(blind,)), "Steps")
    for name in ("Value stack", "Locals", "ExceptionStack"):
        expect(pane(page, name)).to_contain_text("not observed")
    expect(pane(page, "ExceptionStack")).not_to_contain_text("No ")


def test_an_op_shows_its_line_and_a_kernel_its_source(export):
    run = runs.translation()
    graph = replace(run.graphs[0], kernels=(Kernel("fused", "cuda", "i = cuda.grid(1)"),))
    page = export(replace(run, graphs=(graph,)), "Graph")
    page.locator(".sot-vertex", has_text="mul").click()
    expect(pane(page, "Ops").locator("footer")).to_contain_text("h = block(x) * scale")
    page.keyboard.press("ArrowDown")
    expect(pane(page, "Ops").locator("footer")).to_contain_text("if h.sum() > 0:")
    expect(pane(page, "Generated code")).to_contain_text(graph.source.splitlines()[0])
    page.get_by_label("Code", exact=True).select_option("fused (cuda)")
    expect(pane(page, "Generated code")).to_contain_text("i = cuda.grid(1)")


def test_a_graph_says_which_way_it_ran(export):
    run = runs.translation()
    paths = Path("forward", "", 12), Path("backward", "create_graph was set", 1)
    page = export(replace(run, graphs=(replace(run.graphs[0], paths=paths),)), "Graph")
    expect(page.get_by_label("Forward path")).to_contain_text("plan 12 calls")
    expect(page.get_by_label("Backward path")).to_contain_text(
        "op by op 1 call, because create_graph was set"
    )


def test_a_models_parameters_are_listed_and_not_drawn(export):
    with sot_notebook.record() as trace:
        paddle.jit.to_static(runs.Net(3))(paddle.ones([2]))
    page = export(trace._run, "Graph")
    expect(page.locator(".sot-vertex")).to_have_count(len(trace.graphs[0].ops))
    expect(pane(page, "Ops").locator("footer")).to_contain_text("linear.weight")


def test_the_keyboard_alone_reaches_a_failed_guard_and_another_call(export):
    page = export(runs.translation())
    page.get_by_role("button", name="Guards").focus()
    page.keyboard.press("Enter")
    chosen = page.get_by_role("navigation").locator("[aria-current=true]")
    expect(chosen).to_be_focused()
    expect(chosen).to_contain_text("miss")
    page.keyboard.press("ArrowUp")
    expect(chosen).not_to_contain_text("miss")
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("ArrowRight")
    expect(page.get_by_role("tabpanel", name="Graph")).to_be_visible()


def test_a_change_in_every_layer_is_told_once(export):
    run = runs.translation()
    failed = tuple(FailedGuard("", f"net.{name}.training", "True", "False") for name in "abc")
    page = export(replace(run, recompiles=(replace(run.recompiles[0], failed=failed),) * 2))
    expect(page.locator(".sot-verdict p", has_text="training")).to_have_text(
        "net.a.training was True, now False (and 2 more like it)"
    )


def test_a_large_backward_graph_opens_folded_at_the_failure(export):
    page = export(runs.diagnosis(depth=100))
    page.get_by_role("button", name="Node").click()
    expect(page.locator(".sot-vertex.sot-bad[aria-pressed=true]")).to_be_in_viewport()
    expect(pane(page, "GradNodes")).to_contain_text("The nearest 60 of")
    page.get_by_role("button", name="Net.blocks[99]").click()
    expect(page.get_by_role("button", name="TanhGradNode")).to_have_count(1)
    page.get_by_role("searchbox").fill("blocks[3].linear")
    page.keyboard.press("Enter")
    expect(pane(page, "Node").locator("header")).to_contain_text("Net.blocks[3].linear")
    expect(page.locator(".sot-vertex[aria-pressed=true]")).to_be_in_viewport()


def test_a_larger_gradient_has_a_longer_bar(export):
    run = runs.diagnosis()
    [*_, last] = run.passes
    figures = next(node.gradient for node in last.nodes if node.gradient)
    parameters = tuple(
        replace(last.parameters[0], gradient=norm and replace(figures, norm=norm))
        for norm in (1e-6, 1e-3, 1.0, None)
    )
    page = export(replace(run, passes=(replace(last, parameters=parameters),)), "Gradients")
    expect(page.get_by_role("row").last).to_contain_text("no gradient")
    small, middle, large = (bar.bounding_box()["width"] for bar in page.locator(".sot-bar").all())
    assert small > 0
    assert middle - small == pytest.approx(large - middle, abs=1)
    assert large > middle


def test_numerics_open_where_the_runs_part(export, tmp_path):
    counts = Numerics("engine", "", operators=(OperatorCount("matmul", 3, 0, 1200, 0),))
    page = export([runs.comparison(tmp_path), counts])
    expect(page.locator(".sot").first).to_contain_text("(paddle.exp(x) + 1).sum()")
    expect(page.locator(".sot").last).to_contain_text("3 float16, 1,200 float32")
    page.get_by_role("button", name="Comparison").click()
    expect(page.locator(".sot-parting")).to_contain_text("exp")
    expect(page.get_by_role("cell", name="12", exact=True)).to_have_count(0)
    page.get_by_label("Only those that differ").uncheck()
    expect(page.get_by_role("cell", name="12", exact=True).first).to_be_visible()


def long_loop(x):
    for _ in range(200):
        x = x + 1
    try:
        raise KeyError("k")
    except KeyError:
        x = x * int("oops")
        x = x - 1


def record_long_loop(**options):
    with sot_notebook.record(fresh=True, **options) as trace, pytest.raises(ValueError):
        paddle.jit.to_static(long_loop)(paddle.ones([2]))
    return trace._run


def test_a_move_says_what_it_skipped(export):
    page = export(record_long_loop(), "Steps")
    page.get_by_role("button", name="Next exception").click()
    instruction = page.locator(".sot-instruction")
    expect(instruction).to_contain_text("Before this step, 135 turns of a loop ran from the cache")
    page.keyboard.press("Home")
    expect(instruction).to_contain_text("After this step, 135 turns")

    run = record_long_loop(max_steps=100)
    page = export(run, "Steps")
    page.get_by_role("button", name="Forward").click()
    page.keyboard.press("End")
    expect(instruction).to_contain_text(f"{run.steps_dropped} steps went past the limit")


@pytest.mark.skipif(sys.version_info < (3, 11), reason="3.10 needs no clean-up code there")
def test_clean_up_steps_are_marked(export):
    page = export(record_long_loop(), "Steps")
    page.get_by_role("button", name="Forward").click()
    page.keyboard.press("End")
    expect(page.locator(".sot-instruction")).to_contain_text("clean-up")
    expect(pane(page, "Source").locator("[aria-current=true]")).to_contain_text('int("oops")')
    expect(pane(page, "ExceptionStack")).to_contain_text("in flight ValueError")


def test_a_layer_is_found_by_its_name_in_a_state_dict(export):
    net = paddle.nn.Sequential(paddle.nn.Sequential(paddle.nn.Linear(2, 2), paddle.nn.Tanh()))
    with sot_notebook.backward_debug() as report:
        net(paddle.ones([2])).sum().backward()
    page = export(report._run, "Backward")
    page.get_by_role("searchbox").fill("Sequential.0.1")
    page.keyboard.press("Enter")
    expect(pane(page, "Node")).to_contain_text("TanhGradNode")


def test_recompiles_are_ranked_by_compile_time_and_start_at_the_users_line(export):
    run = runs.translation()
    [first] = run.recompiles
    caller = replace(first.location, line="model(batch)")
    costly = replace(first, cause=1, seconds=2.0, called_from=caller, hint="Pad.", recurs=True)
    follower = replace(costly, location=replace(first.location, lineno=1), seconds=1.5)
    page = export(replace(run, recompiles=(replace(first, seconds=0.25), costly, follower)))
    rows = page.locator(".sot-verdict", has=page.get_by_text("recompile", exact=True))
    expect(rows).to_contain_text(["followed from it. Compile time: 3.5 s.Pad.", "250 ms"])
    expect(rows.first.locator(".sot-frame").first).to_contain_text("model(batch)")
