import json
from dataclasses import astuple, replace
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sot_notebook.trace.backward import Checksums, Diagnosis, Replicas, Timeline
from sot_notebook.trace.files import load, save
from sot_notebook.trace.format import schema
from sot_notebook.trace.format.decoding import decode
from sot_notebook.trace.format.encoding import encode
from sot_notebook.trace.location import Location
from sot_notebook.trace.numerics import Checked, Compared, Numerics
from sot_notebook.trace.run import Saved
from sot_notebook.trace.translation import Step, Translation, Value
from sot_notebook.widgets.text import render
from tests.files.seeded import ENCODINGS, corrupted, seeded

PLACE = Location("/data/模型.py", 3, 'naïve = "\\" # 😀 \udcff', columns=(0, 5))
NAN, INF = float("nan"), float("inf")
RUN = Numerics(
    "engine",
    "Python 3.11",
    hits=(
        Checked("exp", "t", "float16", 4, 1, 1, 0, INF, -INF, NAN, PLACE),
        Checked("exp", "t", "float16", 4, 0, 0, 4, 1.0, -0.0, 0.0),
        Checked("exp", "t", "float16", 4, 0, 0, 4, 1.0, 0.0, 0.0),
    ),
)


def values_of(shape):
    match shape:
        case schema.Nullable(inner):
            return st.none() | values_of(inner)
        case schema.Sequence(item):
            return st.lists(values_of(item), max_size=2).map(tuple)
        case schema.Fixed(parts):
            return st.tuples(*map(values_of, parts))
        case schema.Record(cls, fields):
            return st.builds(cls, **{name: values_of(field) for name, field in fields.items()})
        case schema.Scalar(_, choices) if choices:
            return st.sampled_from(choices)
    text = st.text(max_size=5)
    scalars = {"int": st.integers(), "float": st.floats(), "bool": st.booleans(), "text": text}
    return scalars[shape.name]


runs = st.one_of(values_of(schema.shape_of(cls)) for cls in get_args(Saved))


def spelled(run):
    """Compares NaN and the sign of zero, which == does not."""
    return type(run), repr(astuple(run))


@pytest.fixture
def path(tmp_path):
    save(RUN, tmp_path / "run é.json")
    return tmp_path / "run é.json"


def refusal(path, **limits):
    with pytest.raises(ValueError, match=path.name) as caught:
        load(path, **limits)
    return str(caught.value)


@seeded
@given(runs)
def test_any_run_decodes_as_it_was_encoded(run):
    assert spelled(decode(json.loads(encode(run)))) == spelled(run)


def test_a_rank_whose_pass_skipped_a_parameter_is_saved(tmp_path):
    """Its checksums hold None, and share the table `int[]` with step numbers, which cannot."""
    replicas = Replicas(("a", "b"), (Checksums(0, (None, 7)),), ())
    run = Diagnosis("engine", "", timeline=Timeline(steps=(1, 2)), replicas=replicas)
    save(run, path := tmp_path / "rank0.json")
    assert load(path) == run
    path.write_text(path.read_text().replace("[1,2]", "[1,null]"))
    assert "an item of int[] is None" in refusal(path)


def test_odd_floats_and_text_survive_as_strict_json(path):
    assert spelled(load(path)) == spelled(RUN)
    assert "模型" in path.read_text(encoding="utf-8")
    json.loads(path.read_bytes(), parse_constant=pytest.fail)


def test_equal_records_are_stored_once():
    def step(number):
        return Step(number, "NOP", 0, 0, replace(PLACE), (), (Value("x" * 99),), (), (), ())

    encoded = encode(Translation("engine", "", steps=tuple(map(step, range(1000)))))
    assert encoded.count(b"x" * 99) == 1
    assert len(encoded) < 50 * 1000


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("number", [int, float])
def test_a_reformatted_file_loads_the_same(path, encoding, number):
    def respelled(spelling):
        return number(float(spelling))

    document = json.loads(path.read_bytes(), parse_int=respelled, parse_float=respelled)
    path.write_text(json.dumps(document, indent="\t", sort_keys=True), encoding, newline="\r\n")
    assert spelled(load(path)) == spelled(RUN)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_cut_anywhere_is_called_cut(path, encoding):
    whole = path.read_text("utf-8").strip().encode(encoding)
    for length in range(len("{".encode(encoding)), len(whole)):
        path.write_bytes(whole[:length])
        assert "cut short" in refusal(path)


def test_a_file_that_a_crash_ended_with_zeros_is_called_cut(path):
    path.write_bytes(path.read_bytes()[:100] + bytes(500))
    assert "cut short" in refusal(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b'{\n "cells": []}', "not a sot_notebook trace, but a notebook"),
        (b"[1, 2]", "but a file that starts with '[1, 2]'"),
        (b"<!doctype html>", "but an HTML page"),
        (b"\x80\x04\x95", "but a pickle"),
        (b"\x1f\x8b\x08", "but compressed"),
        (b"version https://git-lfs", "but a Git LFS pointer"),
        (b'{"format": "sot_notebook",, }', "not valid JSON"),
        (b'{"format": "sot_notebook", "version": 99}', "version 99, which is newer"),
        (b'{"format": "sot_notebook", "version": 1, "kind": "Popen"}', "kind is 'Popen'"),
        pytest.param(b'{"format":"sot_notebook","a":' + b"[" * 10**6, "limit of 200", id="deep"),
    ],
)
def test_a_refusal_names_the_cause(path, content, cause):
    path.write_bytes(content)
    assert cause in refusal(path)


def test_the_limits_can_be_set(path):
    assert "larger than the limit of 100 bytes" in refusal(path, max_bytes=100)
    assert "deeper than the limit of 2 " in refusal(path, max_depth=2)


def test_brackets_in_text_are_not_nesting(path):
    run = replace(RUN, title='\\"' + "[" * 500, hits=())
    save(run, path)
    assert load(path) == run


def slots(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(child, dict | list):
            yield from slots(child)


@settings(seeded, max_examples=150)
@given(st.data())
def test_a_damaged_file_gives_a_sound_run_or_a_refusal(path, data):
    document = json.loads(encode(RUN))
    holder, key = data.draw(st.sampled_from(list(slots(document))))
    holder[key] = data.draw(st.sampled_from([None, True, -1, 10**400, 0.5, "x", [], [[]], {}]))
    path.write_text(json.dumps(document))
    try:
        run = load(path)
    except ValueError as error:
        assert str(error).startswith(f"Cannot load {path}: it")
    else:
        assert spelled(decode(json.loads(encode(run)))) == spelled(run)


@settings(seeded, max_examples=150)
@given(corrupted(encode(RUN)))
def test_corrupted_bytes_give_a_run_that_prints_or_a_refusal(path, content):
    path.write_bytes(content)
    try:
        run = load(path)
    except ValueError as error:
        assert str(error).startswith(f"Cannot load {path}: ")
    else:
        assert render(run)


@pytest.mark.parametrize(
    ("run", "cause"),
    [
        (replace(RUN, parts_at=0), "parts_at refers to item 0 of comparison, which has 0"),
        (replace(RUN, comparison=(Compared(None, None),)), "neither a reference nor a low"),
        (
            Translation("engine", "", steps=(Step(0, "NOP", 0, 7, PLACE, (), (), (), (), ()),)),
            "Step.code refers to item 7",
        ),
    ],
)
def test_a_reference_to_nothing_is_refused(path, run, cause):
    save(run, path)
    assert cause in refusal(path)


def without_column(run, name):
    document = json.loads(encode(run))
    table = document["tables"][document["kind"]]
    index = table["names"].index(name)
    for row in (table["names"], table["types"], *table["rows"]):
        del row[index]
    return document


def test_a_field_that_is_newer_than_the_file_takes_its_default():
    run = Numerics("torch", "here", title="new")
    assert decode(without_column(run, "title")) == Numerics("torch", "here")
    with pytest.raises(ValueError, match="lacks the column producer"):
        decode(without_column(run, "producer"))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b'"title"', b'"later"', "column 'later', which is newer"),
        (b'"title"', b'"notes"', "a column twice"),
        (b'["int","int"]', b'["int","text"]', '"types" of [int, int]'),
        ("ï".encode(), "ï".encode("cp1252"), "not utf-8 text. Save it as UTF-8"),
    ],
)
def test_what_cannot_be_read_is_never_skipped(path, old, new, cause):
    path.write_bytes(path.read_bytes().replace(old, new))
    assert cause in refusal(path)


def test_a_trace_from_windows_names_its_files_without_their_folders():
    assert str(replace(PLACE, filename="C:\\work\\train.py")) == "train.py line 3"
