/** What the views need of a notebook: its saved runs and its kernel's runs. */
import type { NotebookPanel } from "@jupyterlab/notebook";
import { type Label, type Parcel, parcelsIn } from "../../run/parcel";
import type { Host } from "../../views/session";
import { reveal } from "./links";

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
  readonly cellId: string;
}

export function hostOf(panel: NotebookPanel): Host {
  return {
    async fetch(key) {
      // After a reload, the outputs are drawn before the kernel is connected.
      await Promise.race([panel.sessionContext.ready, new Promise((go) => setTimeout(go, 10_000))]);
      return (await ask<{ parcel: Parcel | null }>(panel, { key })).parcel ?? null;
    },
    reveal: (target) => void reveal(panel, target),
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
    .map((parcel) => ({ parcel, count: executionCount ?? null, cellId: model.id }));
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
