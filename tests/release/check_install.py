"""Builds the last commit, installs it as users do, and uses it from outside the checkout.

It needs a package index, so `make install-check` runs it and `make test` does not.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from dataclasses import dataclass
from importlib.metadata import PathDistribution
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.browser.lab import chromium, jupyterlab
from tests.release.pages import ROOT

EXTENSION = "share/jupyter/labextensions/sot-notebook"
SETUP = """
%load_ext sot_notebook
import sot_notebook.engine as paddle
x = paddle.to_tensor([0.0, 4.0], stop_gradient=False)
"""
VERDICTS = {
    "%%sot\nif x.sum() > 0:\n    y = x + 1": "Branches on tensor data",
    "%%backward_debug\npaddle.sqrt(x).sum().backward()": "SqrtGradNode turned a finite gradient",
}


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, encoding="utf-8", **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    run("git", "clone", ROOT, folder)
    return folder


@pytest.fixture(scope="module")
def tracked(clone):
    return set(run("git", "ls-files", cwd=clone).splitlines())


@pytest.fixture(scope="module")
def built(clone, tmp_path_factory):
    """The sdist, and the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, clone, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(built):
    (path,) = built.glob("*.whl")
    return path


def test_the_sdist_holds_the_tracked_files_and_no_others(built, tracked):
    (path,) = built.glob("*.tar.gz")
    with tarfile.open(path) as sdist:
        assert {name.partition("/")[2] for name in sdist.getnames()} == {*tracked, "PKG-INFO"}


def test_the_wheel_holds_the_package_and_one_copy_of_the_extension(wheel, tracked):
    stem = wheel.name.removesuffix("-py3-none-any.whl")
    expected = {f"{stem}.dist-info/{name}" for name in ("METADATA", "RECORD", "WHEEL")}
    for name in tracked:
        if name.startswith("sot_notebook/"):
            expected.add(name)
        elif name.startswith("labextension/prebuilt/"):
            expected.add(name.replace("labextension/prebuilt", f"{stem}.data/data/{EXTENSION}"))
    assert set(zipfile.ZipFile(wheel).namelist()) == expected


def test_the_metadata_agrees_with_the_readme_and_the_extension(wheel, clone):
    stem = wheel.name.removesuffix("-py3-none-any.whl")
    metadata = PathDistribution(zipfile.Path(wheel, f"{stem}.dist-info/")).metadata
    extension = json.loads((clone / "labextension/prebuilt/package.json").read_bytes())
    assert metadata["Version"] == extension["version"]
    assert metadata.json["description"].strip() == (clone / "README.md").read_text("utf-8").strip()
    assert {"cuda", "lab"} <= set(metadata.get_all("Provides-Extra"))


@dataclass
class Environment:
    """A new virtual environment. Its own programs and git are all that is on its PATH."""

    python: Path
    variables: dict[str, str]

    @classmethod
    def create(cls, folder):
        run(sys.executable, "-m", "venv", folder)
        (folder / "bin" / "git").symlink_to(shutil.which("git"))
        ours = ("PYTHON", "SOT_NOTEBOOK", "NUMBA", "JUPYTER", "VIRTUAL_ENV")
        variables = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        variables |= {"PATH": str(folder / "bin"), "IPYTHONDIR": str(folder / "ipython")}
        return cls(folder / "bin" / "python", variables)

    def run(self, *arguments):
        return run(self.python, *arguments, env=self.variables, cwd=self.python.parents[1])

    def install(self, requirement):
        self.run("-m", "pip", "install", "--no-compile", requirement)


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, wheel, clone, tmp_path_factory):
    environment = Environment.create(tmp_path_factory.mktemp("venv"))
    environment.install(wheel if request.param == "wheel" else f"git+{clone.as_uri()}")
    return environment


def test_both_magics_work_in_a_terminal(installed):
    found = installed.run("-c", "import sot_notebook; print(sot_notebook.__file__)")
    assert Path(found).is_relative_to(installed.python.parents[1].resolve())
    for cell, verdict in VERDICTS.items():
        script = f"for cell in {[SETUP, cell]}: get_ipython().run_cell(cell).raise_error()"
        assert verdict in installed.run("-m", "IPython", "-c", script)


@pytest.mark.browser
def test_a_script_is_recorded_and_exported(installed, tmp_path):
    script, saved, page = tmp_path / "train.py", tmp_path / "run.json", tmp_path / "run.html"
    script.write_text(SETUP.replace("%load_ext", "import") + "paddle.sqrt(x).sum().backward()")
    installed.run("-m", "sot_notebook", "run", "-o", saved, script)
    assert "SqrtGradNode" in installed.run("-m", "sot_notebook", "show", saved, "--html", page)
    with chromium() as browser:
        opened = browser.new_page(offline=True)
        opened.goto(page.as_uri())
        expect(opened.get_by_role("tabpanel")).to_contain_text("SqrtGradNode")


@pytest.mark.browser
def test_jupyterlab_shows_both_magics_and_the_sidebar(installed, tmp_path):
    installed.install("jupyterlab")
    with chromium() as browser, jupyterlab(browser, tmp_path, installed) as lab:
        lab.create("installed.ipynb")
        lab.command("sot-notebook:show-runs")
        lab.run(SETUP + "import sys")
        expect(lab.run("print(sys.executable)")).to_contain_text(str(installed.python))
        for cell, verdict in VERDICTS.items():
            expect(lab.run(cell).get_by_role("tabpanel")).to_contain_text(verdict)
            expect(lab.sidebar.get_by_role("tabpanel")).to_contain_text(verdict)
        assert lab.problems == []
