/** The root that every host renders: one run, from its parcel to its tabs. */
import { useEffect, useErrorBoundary, useState } from "preact/hooks";
import { type Parcel, type Run, unpack } from "../run/parcel";
import { diagnosisContents } from "./backward/contents";
import { comparisonContents, fingerprintContents } from "./comparison/contents";
import { whole } from "./format";
import { numericsContents } from "./numerics/contents";
import { Empty } from "./parts/Pane";
import { type Contents, Tabs } from "./parts/Tabs";
import { type Host, type Selection, SessionContext, START } from "./session";
import { translationContents } from "./translation/contents";

interface Props {
  readonly parcel: Parcel;
  readonly host: Host;
  /** The run's text form, to show if the parcel cannot be opened. */
  readonly text?: string;
  /** Given by a host that shares the selection; otherwise the view keeps its own. */
  readonly selection?: Selection;
  readonly onSelect?: (change: Partial<Selection>) => void;
}

interface Loaded {
  readonly run?: Run;
  /** Why the drill-down is absent, when it is. */
  readonly absent?: string;
  readonly error?: Error;
}

export function RunView({ parcel, host, text, selection: shared, onSelect }: Props) {
  const [own, setOwn] = useState(START);
  const [fault] = useErrorBoundary();
  const { run, absent, error = fault } = useRun(parcel, host);
  const selection = shared ?? own;
  const select = onSelect ?? ((change) => setOwn((before) => ({ ...before, ...change })));
  return (
    <section class="sot" aria-label="sot_notebook run" onKeyDown={keepKeyInside}>
      <SessionContext.Provider value={{ host, links: parcel.links, selection, select }}>
        {error ? (
          <>
            <p class="sot-note sot-bad" role="alert">
              This run cannot be shown: {error.message}.
            </p>
            {text && <pre>{text}</pre>}
          </>
        ) : run ? (
          <Opened run={run} absent={absent} />
        ) : (
          <Empty>Opening…</Empty>
        )}
      </SessionContext.Provider>
    </section>
  );
}

function Opened({ run, absent }: { run: Run; absent: string | undefined }) {
  const { counts, tabs } = contentsOf(run, absent !== undefined);
  const named = run.environment.startsWith(run.producer);
  return (
    <>
      <header class="sot-head">
        {run.title && <strong>{run.title}</strong>}
        <span>{counts.join(", ")}</span>
        <span class="sot-producer">
          {named ? run.environment : `${run.producer}, ${run.environment}`}
        </span>
      </header>
      <Tabs tabs={tabs} absent={absent} />
    </>
  );
}

function contentsOf(run: Run, cut: boolean): Contents {
  switch (run.kind) {
    case "Translation":
      return translationContents(run, cut);
    case "Diagnosis":
      return diagnosisContents(run);
    case "Numerics":
      return numericsContents(run, cut);
    case "FingerprintRecord":
      return fingerprintContents(run, cut);
    case "ComparisonRecord":
      return comparisonContents(run);
  }
}

/** Shows what the parcel holds at once, and the whole run when the kernel has sent it. */
function useRun(parcel: Parcel, host: Host): Loaded {
  const [loaded, setLoaded] = useState<Loaded>({});
  useEffect(() => {
    let current = true;
    const show = (state: Loaded) => current && setLoaded(state);
    async function load() {
      const run = await unpack(parcel);
      if (parcel.limit === null) return show({ run });
      const cause =
        `This run is over the limit of ${whole(parcel.limit)} bytes for a cell output ` +
        "(%config SotViews.max_embedded_bytes), so only its verdicts are in the notebook.";
      show({ run, absent: `${cause} Waiting for the kernel to send the rest…` });
      const rest = await host.fetch?.(parcel.key);
      if (rest) return show({ run: await unpack(rest) });
      const advice = "The kernel no longer has the rest (%config SotViews.max_runs): run it again.";
      show({ run, absent: `${cause} ${advice}` });
    }
    load().catch((error: Error) => show({ error }));
    return () => {
      current = false;
    };
  }, [parcel, host]);
  return loaded;
}

/** A notebook takes bare keys as commands: without this, `x` would cut the cell. */
function keepKeyInside(event: KeyboardEvent) {
  const runsCell = event.key === "Enter" && event.shiftKey;
  if (!(event.ctrlKey || event.metaKey || event.altKey || runsCell)) event.stopPropagation();
}
