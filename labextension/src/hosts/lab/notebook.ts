/** What the views need of a notebook: its saved runs, its kernel's runs, and its lines. */
import { Notification } from "@jupyterlab/apputils";
import type { NotebookPanel } from "@jupyterlab/notebook";
import { type Label, type Parcel, parcelsIn } from "../../run/parcel";
import type { Location } from "../../run/records";
import { placeName } from "../../views/format";
import type { Host } from "../../views/session";

const COMM_TARGET = "sot_notebook";

type Cell = NotebookPanel["content"]["widgets"][number];

/** What `SotViews.answer` lists, oldest first. */
export interface Shelf {
  readonly runs: readonly Label[];
  readonly dropped: number;
  readonly limit: number;
}

export interface Saved {
  readonly parcel: Parcel;
  /** The execution count of its cell; null while the cell is running. */
  readonly count: number | null;
}

export function hostOf(panel: NotebookPanel): Host {
  return {
    async fetch(key) {
      // After a reload, the outputs are drawn before the kernel is connected.
      await Promise.race([panel.sessionContext.ready, new Promise((go) => setTimeout(go, 10_000))]);
      return (await ask<{ parcel: Parcel | null }>(panel, { key })).parcel ?? null;
    },
    reveal: (location) => void reveal(panel, location),
  };
}

/** Null when there is no kernel, or it has not loaded the extension. */
export async function shelfOf(panel: NotebookPanel): Promise<Shelf | null> {
  const answer = await ask<Shelf>(panel, {});
  return answer.runs ? (answer as Shelf) : null;
}

export function savedIn({ model }: Cell): Saved[] {
  // Not through `toJSON`, which would copy every output.
  const { outputs, executionCount } = model as CodeModel;
  return Array.from({ length: outputs?.length ?? 0 }, (_, index) => outputs?.get(index))
    .flatMap((output) => parcelsIn(output?.metadata ?? {}))
    .map((parcel) => ({ parcel, count: executionCount ?? null }));
}

interface CodeModel {
  readonly executionCount?: number | null;
  readonly outputs?: { length: number; get(index: number): { metadata: Record<string, unknown> } };
}

/** The kernel answers by closing the comm; one that does not know the target adds no data. */
async function ask<Answer>(panel: NotebookPanel, request: { key?: string }) {
  const kernel = panel.sessionContext.session?.kernel;
  let answer: Partial<Answer> = {};
  if (!kernel || kernel.status === "dead") return answer;
  const future = kernel.createComm(COMM_TARGET).open(request);
  future.onIOPub = ({ header, content }) => {
    if (header.msg_type === "comm_close" && "data" in content) answer = content.data as Answer & {};
  };
  // A restart cancels the request, and the new kernel has no runs.
  await future.done.catch(() => undefined);
  return answer;
}

/** Cells are run again and edited, so the line's text decides and the count only breaks ties. */
async function reveal(panel: NotebookPanel, location: Location) {
  const notebook = panel.content;
  const lineIn = (cell: Cell) =>
    cell.model.sharedModel.getSource().split("\n")[location.lineno - 1];
  const cells = notebook.widgets.filter((cell) => lineIn(cell)?.trim() === location.line);
  const cell =
    cells.find(({ model }) => (model as CodeModel).executionCount === location.cell) ??
    (cells.length === 1 ? cells[0] : undefined);
  if (!cell) {
    const message = `${placeName(location)} has been edited or run again since this run.`;
    Notification.info(message, { autoClose: 4000 });
    return;
  }
  const line = location.lineno - 1;
  const text = lineIn(cell) ?? "";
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
