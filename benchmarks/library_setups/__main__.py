"""python -m benchmarks.library_setups [transformers] [lightning] [paddle] [--only TEXT]"""

import argparse
import importlib
import warnings

import sot_notebook
from benchmarks.library_setups.faults import KINDS, Setup

LIBRARIES = ["transformers", "lightning", "paddle"]


def verdicts(setup: Setup, fault: str, steps: int) -> list:
    with sot_notebook.backward_debug(on=setup.framework) as report:
        setup.train(fault, steps)
    if faults := [note for note in report.notes if "fault of its own" in note]:
        raise RuntimeError(faults[0])
    return [*report.warnings, *report.findings]


def is_at_its_line(found: list, fault: str) -> bool:
    if not found or found[0].origin is None:
        return False
    planted = found[0].origin.line.partition("# planted:")[2].split()
    return found[0].kind == KINDS[fault] and fault in planted


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libraries", nargs="*", default=LIBRARIES)
    parser.add_argument("--only", default="", help="the set-ups whose names hold this")
    parser.add_argument("--steps", type=int, default=24)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    modules = (importlib.import_module(f"{__package__}.of_{it}") for it in options.libraries)
    setups = [it for module in modules for it in module.setups() if options.only in it.name]
    alarms = hits = 0
    for setup in setups:
        healthy = verdicts(setup, "", options.steps)
        planted = verdicts(setup, setup.fault, options.steps)
        is_found = is_at_its_line(planted, setup.fault)
        alarms, hits = alarms + bool(healthy), hits + is_found
        outcome = "found" if is_found else "MISSED"
        print(
            f"{setup.name:28}{'ALARM' if healthy else 'quiet':8}{setup.fault:16}{outcome}",
            flush=True,
        )
        for label, shown in ("healthy", healthy), ("planted", planted[is_found:]):
            for it in shown:
                print(f"    {label}: {it.kind} at {it.origin}: {it.message}")
    print(f"Of {len(setups)} set-ups, {alarms} got a verdict as they are.")
    print(f"The planted fault came first, with its kind and line, in {hits}.")


if __name__ == "__main__":
    main()
