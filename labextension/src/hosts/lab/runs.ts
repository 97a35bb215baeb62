/** The runs of one notebook, kept up to date as its cells run and its kernel comes and goes. */
import { NotebookActions, type NotebookPanel } from "@jupyterlab/notebook";
import { useEffect, useState } from "preact/hooks";
import type { Label } from "../../run/parcel";
import { type Saved, type Shelf, savedIn, shelfOf } from "./notebook";

export interface Listed extends Label {
  /** Absent for a run that only the kernel has: it was quiet, or its cell has run again. */
  readonly saved: Saved | undefined;
}

export function useRuns(panel: NotebookPanel): { runs: Listed[]; shelf: Shelf | null } {
  const [saved, setSaved] = useState(() => scan(panel));
  const [shelf, setShelf] = useState<Shelf | null>(null);

  useEffect(() => {
    let asked = 0;
    const ask = async () => {
      const number = ++asked;
      const answer = await shelfOf(panel);
      if (number === asked) setShelf(answer);
    };
    const onContent = () => {
      const found = scan(panel);
      setSaved((before) => (signature(before) === signature(found) ? before : found));
    };
    const onExecuted = (_: unknown, { notebook }: { notebook: unknown }) => {
      if (notebook === panel.content) ask();
    };
    const onConnection = (_: unknown, status: string) => status === "connected" && ask();
    const onStatus = (_: unknown, status: string) => {
      if (/restarting|dead/.test(status)) setShelf(null);
    };
    const { content, sessionContext } = panel;
    content.modelContentChanged.connect(onContent);
    NotebookActions.executed.connect(onExecuted);
    sessionContext.kernelChanged.connect(ask);
    sessionContext.connectionStatusChanged.connect(onConnection);
    sessionContext.statusChanged.connect(onStatus);
    onContent();
    ask();
    return () => {
      content.modelContentChanged.disconnect(onContent);
      NotebookActions.executed.disconnect(onExecuted);
      sessionContext.kernelChanged.disconnect(ask);
      sessionContext.connectionStatusChanged.disconnect(onConnection);
      sessionContext.statusChanged.disconnect(onStatus);
    };
  }, [panel]);

  return { runs: newestFirst(saved, shelf?.runs ?? []), shelf };
}

function scan(panel: NotebookPanel): Saved[] {
  return panel.content.widgets.flatMap(savedIn);
}

function signature(saved: Saved[]): string {
  return saved.map(({ parcel, count }) => `${parcel.key}:${count}`).join();
}

/** Running cells first, then the kernel's runs, then those that earlier kernels left. */
function newestFirst(saved: Saved[], kept: readonly Label[]): Listed[] {
  const byKey = new Map(saved.map((each) => [each.parcel.key, each]));
  const finished = saved.filter(({ count }) => count !== null);
  const oldestFirst: Label[] = [
    ...finished.sort((a, b) => (a.count ?? 0) - (b.count ?? 0)).map(({ parcel }) => parcel),
    ...kept,
    ...saved.filter(({ count }) => count === null).map(({ parcel }) => parcel),
  ];
  const unique = new Map(oldestFirst.toReversed().map((label) => [label.key, label]));
  return [...unique].map(([key, label]) => ({ ...label, saved: byKey.get(key) }));
}
