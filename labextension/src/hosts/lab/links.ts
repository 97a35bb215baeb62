/** Finds the line that a link names, in a notebook that may have been edited since the run. */
import { Notification } from "@jupyterlab/apputils";
import type { NotebookPanel } from "@jupyterlab/notebook";
import type { Target } from "../../views/session";

type Cell = NotebookPanel["content"]["widgets"][number];

export async function reveal(panel: NotebookPanel, target: Target) {
  const name = `In [${target.count}] line ${target.lineno}`;
  const own = cellOf(panel, target);
  const cell = own ?? (target.cell_id === null ? onlyCellWith(panel, target) : undefined);
  const line = cell && lineIn(cell, target);
  if (!cell || line === undefined) {
    tell(`${name} has been edited or deleted since this run.`);
    return;
  }
  if (!own) tell(`No cell is In [${target.count}] now. This is the only one with that line.`);
  await select(panel, cell, line);
}

function tell(message: string) {
  Notification.info(message, { autoClose: 4000 });
}

/** The kernel knows no id for a cell that ran before it loaded the extension. */
function cellOf({ content }: NotebookPanel, target: Target): Cell | undefined {
  if (target.cell_id !== null) {
    return content.widgets.find(({ model }) => model.id === target.cell_id);
  }
  // After a restart, several cells can have one count.
  const counted = content.widgets.filter(
    ({ model }) => "executionCount" in model && model.executionCount === target.count,
  );
  return counted.find((cell) => lineIn(cell, target) !== undefined) ?? counted[0];
}

function onlyCellWith({ content }: NotebookPanel, target: Target): Cell | undefined {
  const cells = content.widgets.filter((cell) => lineIn(cell, target) !== undefined);
  return cells.length === 1 ? cells[0] : undefined;
}

function linesOf(cell: Cell): string[] {
  return cell.model.sharedModel.getSource().split("\n");
}

/** Of the lines with the target's text, the one with its rank among them, or else the nearest. */
function lineIn(cell: Cell, { text, occurrence, lineno }: Target): number | undefined {
  const alike = linesOf(cell).flatMap((line, index) => (line.trim() === text ? [index] : []));
  const distance = (index: number) => Math.abs(index + 1 - lineno);
  return alike[occurrence ?? -1] ?? alike.sort((a, b) => distance(a) - distance(b))[0];
}

async function select({ content: notebook }: NotebookPanel, cell: Cell, line: number) {
  const text = linesOf(cell)[line] ?? "";
  notebook.deselectAll();
  notebook.activeCellIndex = notebook.widgets.indexOf(cell);
  cell.inputHidden = false;
  await notebook.scrollToCell(cell);
  await cell.ready;
  const start = { line, column: text.search(/\S|$/) };
  notebook.mode = "edit";
  cell.editor?.setSelection({ start, end: { line, column: text.length } });
  cell.editor?.revealPosition(start);
  cell.editor?.focus();
}
