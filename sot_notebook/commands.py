"""`python -m sot_notebook run` records a script; `show` and `compare` read what was saved."""

import argparse
import os
import signal
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from sot_notebook.api import compare, load
from sot_notebook.observing.choice import named
from sot_notebook.observing.observation import Diagnosing, Translating
from sot_notebook.observing.scripts import Rank, Savers, launcher_rank, output_path, run_script
from sot_notebook.observing.tracebacks import hide_own_frames
from sot_notebook.producers.table import PRODUCERS
from sot_notebook.results import Fingerprint, ScriptRun
from sot_notebook.trace.backward import WARNING_KINDS
from sot_notebook.trace.log import DEFAULT_MAX_STEPS
from sot_notebook.trace.script import Script


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    return {"run": _run, "show": _show, "compare": _compare}[options.command](options)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m sot_notebook", allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", required=True)

    summary = "Run a script, and save what it compiled and what its backward passes did."
    run = commands.add_parser("run", help=summary, description=summary, allow_abbrev=False)
    run.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="where to save (default: SCRIPT.sot.json; under a launcher, the folder SCRIPT.sot)",
    )
    run.add_argument("--on", choices=[*PRODUCERS], help="what to observe (default: its imports)")
    run.add_argument("-q", "--quiet", action="store_true", help="print no report")
    run.add_argument("--strict", action="store_true", help="raise at a break or a fallback")
    run.add_argument("--stop", action="store_true", help="raise at a NaN, before it is applied")
    run.add_argument(
        "--ignore",
        metavar="KIND",
        action="append",
        choices=WARNING_KINDS,
        help="leave out one kind of warning, such as mode; may be given more than once",
    )
    run.add_argument(
        "--max-steps",
        metavar="N",
        type=int,
        default=DEFAULT_MAX_STEPS,
        help="how many steps to keep (default: %(default)s)",
    )
    run.add_argument("--fingerprint", metavar="FILE", help="also save a fingerprint, for compare")
    # One positional for both, so that a "--" among the script's arguments reaches it.
    run.add_argument("script", nargs=argparse.PARSER, metavar="SCRIPT", help="and its arguments")

    summary = "Print a saved result, or the folder that a distributed job wrote."
    show = commands.add_parser("show", help=summary, description=summary, allow_abbrev=False)
    show.add_argument("path", metavar="FILE")
    show.add_argument("--html", metavar="OUT", help="also write the views as one page")

    summary = "Say where two runs part. Exits with 0 if they agree, 1 if not, 2 on a bad file."
    both = commands.add_parser("compare", help=summary, description=summary, allow_abbrev=False)
    both.add_argument("first", metavar="A", help="a fingerprint, md5 log or checker's folder")
    both.add_argument("second", metavar="B", help="another of the same kind")
    both.add_argument("--html", metavar="OUT", help="also write the Compare view as one page")
    both.add_argument("--exact", action="store_true", help="find the first bit that differs")

    for command in (run, show):
        command.add_argument(
            "--no-values",
            dest="values",
            action="store_false",
            help="leave the program's values out of the file that is written",
        )
    return parser


def _run(options: argparse.Namespace) -> int:
    name, *arguments = options.script[options.script[0] == "--" :]
    script, rank = Path(name), launcher_rank()
    # Absolute, because the script may change the working folder.
    savers_of = partial(_savers, options, script, Path.cwd())
    output = output_path(options.output, script, rank).absolute()
    try:
        _check(script, output, options)
        if options.fingerprint:
            saved = output_path(options.fingerprint, script, rank, "fingerprint").absolute()
            if saved.resolve() == output.resolve():
                raise ValueError(f"the fingerprint and the report would both be saved to {saved}")
            _check(script, saved, options)
    except (OSError, ValueError) as error:
        return _refuse(error)
    translating = Translating(strict=options.strict, max_steps=options.max_steps)

    def of_worker(spawn: int, worker: Rank) -> Savers:
        # Each job needs a folder of its own.
        if rank is not None:
            return savers_of(worker, f"process{rank.number}.spawn{spawn}")
        return savers_of(worker, f"spawn{spawn}" if spawn > 1 else "")

    diagnosing = Diagnosing(stop=options.stop, ignore=tuple(options.ignore or ()))
    try:
        observing = options.on, translating, diagnosing
        run_script(script, arguments, *observing, rank, savers_of(rank), of_worker)
    except SystemExit:
        raise
    except BaseException as error:
        hide_own_frames(error)
        sys.excepthook(type(error), error, error.__traceback__)
        return 128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
    return 0


def _savers(
    options: argparse.Namespace, script: Path, start: Path, rank: Rank | None, subfolder: str = ""
) -> Savers:
    """`start` is the folder that the command was given in."""

    def place(given: str | None, kind: str) -> Path:
        path = start / output_path(given, script, rank, kind)
        return path.parent / subfolder / path.name

    output, saved = place(options.output, "sot"), place(options.fingerprint, "fingerprint")
    save_fingerprint = partial(_save_fingerprint, saved, options) if options.fingerprint else None
    return Savers(partial(_save, output, options), save_fingerprint, output.parent)


def _prepared(output: Path) -> Path:
    """Where to save after all: the script's workers may have made a folder of `output`."""
    output.parent.mkdir(parents=True, exist_ok=True)
    return output / "parent.json" if output.is_dir() else output


def _check(script: Path, output: Path, options: argparse.Namespace) -> None:
    """Raise now for what would otherwise come out only after hours of training."""
    script.open("rb").close()
    if options.on:
        named(options.on)
    if options.max_steps < 0:
        raise ValueError(f"--max-steps must be 0 or more, not {options.max_steps}")
    if output.exists() and output.samefile(script):
        raise ValueError(f"the output would overwrite the script {script}")
    if not output.exists() or output.is_file():
        output.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=output.parent).close()


def _save(output: Path, options: argparse.Namespace, script: Script) -> None:
    """Save and report on stderr. The script's own output and exit status stay as they are."""
    result = ScriptRun(script)
    lines = [] if options.quiet else [repr(result)]
    try:
        output = _prepared(output)
        result.save(output, values=options.values)
    except OSError as error:
        lines = [repr(result), f"sot_notebook: this run could not be saved: {error}"]
    else:
        lines += [] if options.quiet else [f"Saved to {os.path.relpath(output)}"]
    if lines:
        # One write, so that the ranks of a job do not interleave.
        print("\n".join(lines) + "\n", end="", file=sys.__stderr__, flush=True)


def _save_fingerprint(output: Path, options: argparse.Namespace, result: Fingerprint) -> None:
    try:
        output = _prepared(output)
        result.save(output, values=options.values)
    except OSError as error:
        print(f"sot_notebook: the fingerprint could not be saved: {error}", file=sys.__stderr__)
    else:
        if not options.quiet:
            print(f"Fingerprint saved to {os.path.relpath(output)}", file=sys.__stderr__)


def _compare(options: argparse.Namespace) -> int:
    try:
        comparison = compare(options.first, options.second, exact=options.exact)
        if options.html:
            comparison.to_html(options.html)
    except (OSError, ValueError) as error:
        return _refuse(error)
    return 0 if comparison.verdict == "agree" else 1


def _show(options: argparse.Namespace) -> int:
    try:
        result = load(options.path)
        if options.html:
            result.to_html(options.html, values=options.values)
    except (OSError, ValueError) as error:
        return _refuse(error)
    print(result)
    return 0


def _refuse(error: Exception) -> int:
    print(f"sot_notebook: {error}", file=sys.stderr)
    return 2
