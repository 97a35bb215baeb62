"""A million-turn scalar loop in a cell, plain and in %%sot: python -m benchmarks.scalar_loop"""

import time

from IPython.core.interactiveshell import InteractiveShell

CELL = "total = 0\nfor i in range(1_000_000):\n    total += i * i % 7\n"
ROUNDS = 7


def main() -> None:
    shell = InteractiveShell.instance()
    shell.run_line_magic("load_ext", "sot_notebook")
    cells = {"plain": CELL, "%%sot": f"%%sot -q --fresh\n{CELL}"}
    times: dict[str, list[float]] = {name: [] for name in cells}
    for _ in range(ROUNDS):
        for name, cell in cells.items():
            start = time.process_time()
            shell.run_cell(cell).raise_error()
            times[name].append(time.process_time() - start)
    plain, translated = (min(each) for each in times.values())
    print(f"plain {plain:.3f} s, %%sot {translated:.3f} s, ratio {translated / plain:.2f}")


if __name__ == "__main__":
    main()
