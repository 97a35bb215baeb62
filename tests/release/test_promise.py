import json

import pytest

import sot_notebook
from sot_notebook import engine
from tests.fixtures.releases import RELEASES
from tests.release.pages import ROOT
from tests.release.promise import PROMISE, RECORD, complaint, lines_of, offered, written

PROMISED = lines_of(RECORD.read_text(encoding="utf-8"))
# The record of 0.1.0 lists these, but only that release's decoder layer had them.
LISTED_BY_MISTAKE = {
    f"engine.nn.TransformerEncoderLayer.{name}" for name in ("cross_attn", "dropout3", "norm3")
}


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_everything_that_a_release_offered_is_still_offered(release):
    """Against the release's frozen record, so that editing today's cannot hide a removal."""
    released = lines_of((release / "public_api.txt").read_text(encoding="utf-8"))
    if broken := complaint([it for it in released if it not in LISTED_BY_MISTAKE], offered()):
        pytest.fail(broken, pytrace=False)


@pytest.mark.parametrize("name", ["package.json", "package-lock.json", "prebuilt/package.json"])
def test_the_extension_has_the_packages_version(name):
    extension = json.loads((ROOT / "labextension" / name).read_bytes())
    assert extension["version"] == sot_notebook.__version__


def test_everything_that_was_promised_is_still_offered():
    if broken := complaint(PROMISED, offered()):
        pytest.fail(broken, pytrace=False)


def test_everything_that_is_offered_is_recorded():
    if new := sorted({*lines_of(written())} - {*PROMISED}):
        advice = "These will be kept for good. If they should be, run `make api`:"
        pytest.fail("\n  ".join([advice, *new]), pytrace=False)


def test_a_removal_or_a_new_default_cites_the_promise(monkeypatch):
    monkeypatch.delattr(engine.Tensor, "tolist")
    monkeypatch.setitem(sot_notebook.record.__kwdefaults__, "strict", True)
    message = complaint(PROMISED, offered())
    assert PROMISE in message
    assert "promised: engine.Tensor.tolist()\n  now:      (gone)" in message
    assert "strict=True" in message


@pytest.mark.parametrize(
    ("old", "new", "kept"),
    [
        ("f(a, b=1)", "f(a, b=1, c=None, *, d=2)", True),
        ("f(a)", "f(a=0)", True),
        ("f(a, *, b=1)", "f(a, b=1)", True),
        ("f(a)", "f(a, *rest, **options)", True),
        ("C", "C(a=1)", True),
        ("f(a, b=1)", "f(a)", False),
        ("f(a, b=1)", "f(a, b=2)", False),
        ("f(a, b=1)", "f(a, b)", False),
        ("f(a, b=1)", "f(a, c=1)", False),
        ("f(a, b=1)", "f(a, c=0, b=1)", False),
        ("f(a, b=1)", "f(a, *, b=1)", False),
        ("f(a)", "f(a, /)", False),
        ("f(a)", "f(a, *, b)", False),
        ("f(a, *rest)", "f(a, b=1, *rest)", False),
        ("f(**options)", "f()", False),
        ("f(a)", "f", False),
        ("FLAGS_a = 1", "FLAGS_a = 2", False),
        ("Step.depth: int", "Step.depth: int | None", False),
    ],
)
def test_only_changes_that_keep_old_calls_working_are_allowed(old, new, kept):
    assert (not complaint([old], [new])) == kept
