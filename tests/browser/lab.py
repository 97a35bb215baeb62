"""Drives a real JupyterLab in Chromium, on loopback. The screenshots and benchmark use it too."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import nbformat
from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).resolve().parents[2]
PREBUILT = ROOT / "labextension" / "prebuilt"
PATIENCE = 60
"""Seconds. Generous, since only a failure waits this long."""

# With no GPU, Chromium would emulate one, at a cost to every frame.
_CHROMIUM_OPTIONS = [
    "--disable-background-networking",
    "--disable-gpu",
    "--disable-software-rasterizer",
]
_PANEL = "jupyterapp.shell.currentWidget"
_SETTINGS = {
    "settings/@jupyterlab/apputils-extension/notification.jupyterlab-settings": {
        "fetchNews": "false"
    },
    # JupyterLab's own debugger logs a console error whenever a kernel restarts.
    "config/labconfig/page_config.json": {
        "disabledExtensions": {"@jupyterlab/debugger-extension": True}
    },
}


@contextmanager
def chromium():
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=_CHROMIUM_OPTIONS
        )
        yield browser
        browser.close()


class Watched:
    """A page, with every console error and every request that left `origin`."""

    def __init__(self, browser, origin, **options):
        self.page = browser.new_page(**options)
        self.page.set_default_timeout(PATIENCE * 1000)
        self.problems = []
        inside = (origin, "blob:", "data:")
        self.page.on("pageerror", lambda error: self.problems.append(f"uncaught: {error.stack}"))
        self.page.on("console", self._on_console)
        self.page.on(
            "request",
            lambda request: request.url.startswith(inside) or self.problems.append(request.url),
        )

    def _on_console(self, message):
        if message.type == "error":
            self.problems.append(f"console: {message.text} ({message.location['url']})")


@contextmanager
def jupyterlab(browser, folder, installed=None, **page_options):
    """A server with its own settings in `folder`, and this checkout's package and extension.

    With `installed`, it runs on `installed.python` with `installed.variables`, and gets nothing
    from this checkout.
    """
    if installed is None:
        python, variables = sys.executable, {**os.environ, "PYTHONPATH": str(ROOT)}
        shutil.copytree(PREBUILT, folder / "data" / "labextensions" / "sot-notebook")
    else:
        python, variables = installed.python, installed.variables
    for name, values in _SETTINGS.items():
        file = folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(values))
    (folder / "notebooks").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    token = secrets.token_hex()
    with (folder / "server.log").open("w") as log:
        server = subprocess.Popen(
            _command(python, port),
            cwd=folder / "notebooks",
            env={**variables, **_environment(folder, token)},
            stderr=log,
        )
    try:
        _wait_for(server, port, folder / "server.log")
        lab = Lab(browser, f"http://127.0.0.1:{port}", folder / "notebooks", **page_options)
        lab.page.goto(f"{lab.origin}/lab?token={token}")
        lab.started()
        yield lab
        lab.page.close()
    finally:
        server.terminate()
        server.wait()


def _command(python, port):
    return [
        *(python, "-m", "jupyterlab", "--no-browser", "--allow-root"),
        *("--ip=127.0.0.1", f"--port={port}", "--ServerApp.port_retries=0"),
        "--LabApp.expose_app_in_browser=True",
        "--LabApp.news_url=",
        "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LanguageServerManager.autodetect=False",
    ]


def _environment(folder, token):
    folders = {
        "JUPYTER_PATH": "data",
        "JUPYTER_DATA_DIR": "data",
        "JUPYTER_CONFIG_DIR": "config",
        "JUPYTER_RUNTIME_DIR": "runtime",
        "JUPYTERLAB_SETTINGS_DIR": "settings",
        "JUPYTERLAB_WORKSPACES_DIR": "workspaces",
        "IPYTHONDIR": "ipython",
    }
    own = {name: str(folder / child) for name, child in folders.items()}
    return {**own, "JUPYTER_TOKEN": token}


def _wait_for(server, port, log):
    deadline = time.monotonic() + PATIENCE
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as client:
            if client.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.2)
    raise RuntimeError(f"JupyterLab did not start:\n{log.read_text()}")


class Lab(Watched):
    def __init__(self, browser, origin, folder, **options):
        super().__init__(browser, origin, **{"viewport": {"width": 1500, "height": 1000}} | options)
        self.origin = origin
        self.folder = folder
        self.sidebar = self.page.locator("#sot-notebook-sidebar")
        self._held = set()

    def started(self):
        self.page.wait_for_function("window.jupyterapp")
        self.page.evaluate("jupyterapp.restored.then(() => {})")
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def command(self, name, **arguments):
        script = "([name, args]) => jupyterapp.commands.execute(name, args).then(() => {})"
        self.page.evaluate(script, [name, arguments])

    def create(self, name):
        """Open a new notebook with a kernel of its own."""
        self._write(nbformat.v4.new_notebook(), name)
        self.open(name)
        self.idle()

    def open_without_kernel(self, notebook, name):
        """The request for a kernel is never answered, which also spares the time to start one."""
        self._write(notebook, name)
        if not self._held:
            self.page.route("**/api/sessions?*", self._start_kernel_unless_held)
        self._held.add(name)
        self.open(name)

    def _start_kernel_unless_held(self, route):
        request = route.request
        if request.method != "POST" or request.post_data_json["name"] not in self._held:
            route.fallback()

    def _write(self, notebook, name):
        notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
        nbformat.write(notebook, self.folder / name)

    def open(self, name):
        self.command("docmanager:open", path=name)
        self.page.evaluate(f"{_PANEL}?.context?.ready")
        self.page.wait_for_function(f"{_PANEL}?.context?.path === {json.dumps(name)}")

    def idle(self):
        self.page.wait_for_function(f"{_PANEL}?.sessionContext?.session?.kernel?.status === 'idle'")

    def on_panel(self, script):
        """Evaluate `script` as a member of the current notebook's panel."""
        return self.page.evaluate(f"{_PANEL}.{script}")

    def run(self, source):
        """Add a cell at the end, run it, and give the cell. It must not raise."""
        index = self.page.evaluate(
            f"""source => {{
                const notebook = {_PANEL}.content, model = notebook.model.sharedModel;
                if (model.cells.at(-1).source) model.addCell({{cell_type: "code"}});
                model.cells.at(-1).setSource(source);
                return notebook.activeCellIndex = model.cells.length - 1;
            }}""",
            source.strip(),
        )
        self.command("notebook:run-cell")
        for output in self.on_panel("content.activeCell.model.outputs.toJSON()"):
            if output["output_type"] == "error":
                raise RuntimeError("\n".join(output["traceback"]))
        return self.cell(index)

    def cell(self, index):
        return self.page.locator(f"#{self.on_panel('id')} .jp-Cell").nth(index)

    def outputs(self, index):
        """A cell's output area, scrolled to: a notebook draws only the cells in sight."""
        self.on_panel(f"content.scrollToItem({index})")
        area = self.on_panel(f"content.widgets[{index}].outputArea.node.id ||= crypto.randomUUID()")
        return self.page.locator(f'[id="{area}"]')

    def restart_kernel(self):
        self.on_panel("sessionContext.restartKernel()")
        self.idle()

    def reopen(self):
        name = self.on_panel("context.path")
        self.on_panel("context.save()")
        self.on_panel("dispose()")
        self.open(name)
        self.idle()

    def close_notebooks(self):
        """Their kernels end too. Each open notebook would slow a reload down."""
        self.page.evaluate(
            "[...jupyterapp.shell.widgets('main')].forEach((each) => each.dispose())"
        )
        self.page.evaluate("jupyterapp.serviceManager.sessions.shutdownAll()")

    def reload(self):
        self.on_panel("context.save()")
        self.page.reload()
        self.started()
