/** The runs of one notebook, kept up to date as its cells run and its kernel comes and goes. */
import { NotebookActions, type NotebookPanel } from "@jupyterlab/notebook";
import { useEffect, useState } from "preact/hooks";
import { type Label, type Parcel, parcelsIn } from "../../run/parcel";
import { type Saved, type Shelf, savedIn, shelfOf } from "./notebook";

export interface Listed extends Label {
  /** Tells equal runs from different cells apart. */
  readonly id: string;
  /** Absent for a run that only the kernel has: it was quiet, or its cell has run again. */
  readonly saved: Saved | undefined;
  /** The latest state of a run that is still going on. */
  readonly live?: Parcel;
}

/** The id of the display that the kernel updates during a long cell. No output has it. */
const LIVE_DISPLAY = "sot_notebook-live";

export function useRuns(panel: NotebookPanel): { runs: Listed[]; shelf: Shelf | null } {
  const [saved, setSaved] = useState(() => scan(panel));
  const [shelf, setShelf] = useState<Shelf | null>(null);

  const live = useLiveRun(panel);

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

  const running = live ? [{ ...live, id: LIVE_DISPLAY, saved: undefined, live }] : [];
  return { runs: [...running, ...newestFirst(saved, shelf?.runs ?? [])], shelf };
}

function useLiveRun(panel: NotebookPanel): Parcel | undefined {
  const [live, setLive] = useState<Parcel>();
  useEffect(() => {
    const onMessage = (_: unknown, { content }: { content: object }) => {
      const { transient, metadata } = content as Update;
      if (transient?.display_id === LIVE_DISPLAY) setLive(parcelsIn(metadata ?? {})[0]);
    };
    const onExecuted = (_: unknown, { notebook }: { notebook: unknown }) => {
      if (notebook === panel.content) setLive(undefined);
    };
    panel.sessionContext.iopubMessage.connect(onMessage);
    NotebookActions.executed.connect(onExecuted);
    return () => {
      panel.sessionContext.iopubMessage.disconnect(onMessage);
      NotebookActions.executed.disconnect(onExecuted);
    };
  }, [panel]);
  return live;
}

interface Update {
  readonly transient?: { readonly display_id?: string };
  readonly metadata?: Record<string, unknown>;
}

function scan(panel: NotebookPanel): Saved[] {
  return panel.content.widgets.flatMap(savedIn);
}

function signature(saved: Saved[]): string {
  return saved.map((each) => `${idOf(each)}:${each.count}`).join();
}

export function idOf({ parcel, cellId }: Saved): string {
  return `${parcel.key}:${parcel.shown_at ?? cellId}`;
}

/** An execution count orders only one kernel's runs, so it is for outputs that have no time. */
function newestFirst(saved: Saved[], kept: readonly Label[]): Listed[] {
  const all: Listed[] = [
    ...kept.map((label) => ({ ...label, id: `${label.key}:${label.shown_at}`, saved: undefined })),
    ...saved.map((each) => ({ ...each.parcel, id: idOf(each), saved: each })),
  ];
  const unique = new Map(all.map((run) => [run.id, run]));
  return [...unique.values()]
    .reverse()
    .sort(
      (a, b) =>
        (b.shown_at ?? 0) - (a.shown_at ?? 0) || (b.saved?.count ?? 0) - (a.saved?.count ?? 0),
    );
}
