/** The active notebook's runs, newest first, with the selected run's views. */
import type { INotebookTracker, NotebookPanel } from "@jupyterlab/notebook";
import { LabIcon } from "@jupyterlab/ui-components";
import { Widget } from "@lumino/widgets";
import { render } from "preact";
import { useEffect, useMemo, useState } from "preact/hooks";
import type { Label, Parcel } from "../../run/parcel";
import { counted } from "../../views/format";
import { Choices } from "../../views/parts/Choices";
import { Empty } from "../../views/parts/Pane";
import { RunView } from "../../views/RunView";
import type { Host } from "../../views/session";
import { hostOf } from "./notebook";
import { type Listed, useRuns } from "./runs";

const KINDS: Record<Label["kind"], string> = {
  Translation: "sot",
  Diagnosis: "backward",
  Numerics: "numerics",
  FingerprintRecord: "fingerprint",
  ComparisonRecord: "compare",
};

const icon = new LabIcon({
  name: "sot-notebook:graph",
  svgstr: `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24" width="20">
    <g class="jp-icon3" fill="none" stroke="#616161" stroke-width="2">
    <circle cx="5.5" cy="5" r="2.5"/><circle cx="18.5" cy="5" r="2.5"/>
    <rect x="8" y="15" width="8" height="6" rx="1"/><path d="M7 7.5l4 7.5M17 7.5l-4 7.5"/></g></svg>`,
});

export class Sidebar extends Widget {
  /** The id of the run that the user picked in each notebook. */
  private readonly picked = new WeakMap<NotebookPanel, string>();

  constructor(private readonly notebooks: INotebookTracker) {
    super();
    this.id = "sot-notebook-sidebar";
    this.title.icon = icon;
    this.title.caption = "sot_notebook runs";
    this.addClass("sot-sidebar");
    notebooks.currentChanged.connect(() => this.update());
    // The tracker says this when a notebook is renamed.
    notebooks.widgetUpdated.connect(() => this.update());
  }

  /** Select a run. With no id, the newest is selected, and the next one when it comes. */
  pick(panel: NotebookPanel, id: string | undefined) {
    if (id) this.picked.set(panel, id);
    else this.picked.delete(panel);
    this.update();
  }

  protected override onAfterShow() {
    this.update();
  }

  protected override onAfterHide() {
    this.update();
  }

  /** While hidden it draws nothing, and so asks no kernel anything. */
  protected override onUpdateRequest() {
    const panel = this.notebooks.currentWidget;
    const contents = panel ? (
      <Runs
        key={panel.id}
        panel={panel}
        picked={this.picked.get(panel)}
        pick={(id) => this.pick(panel, id)}
      />
    ) : (
      <div class="sot">
        <Empty>Open a notebook to see its runs.</Empty>
      </div>
    );
    render(this.isVisible ? contents : null, this.node);
  }
}

interface RunsProps {
  readonly panel: NotebookPanel;
  readonly picked: string | undefined;
  readonly pick: (id: string | undefined) => void;
}

function Runs({ panel, picked, pick }: RunsProps) {
  const { runs, shelf } = useRuns(panel);
  const host = useMemo(() => hostOf(panel), [panel]);
  const selected = runs.find(({ id }) => id === picked) ?? runs[0];
  return (
    <>
      <div class="sot sot-runs">
        <header class="sot-head">
          <strong>{panel.title.label}</strong>
          <span class="sot-producer">{counted(runs.length, "run")}</span>
        </header>
        <Choices label="Runs" current={selected?.id}>
          {runs.map((run, index) => (
            <button
              key={run.id}
              type="button"
              title={run.headline}
              aria-current={run === selected}
              tabIndex={run === selected ? 0 : -1}
              onClick={() => pick(index ? run.id : undefined)}
            >
              <small>
                {whereabouts(run)} · {KINDS[run.kind]}
              </small>
              <span>{run.headline.replace(`In [${run.saved?.count}]: `, "")}</span>
            </button>
          ))}
        </Choices>
        {shelf && shelf.dropped > 0 && (
          <p class="sot-note">
            The kernel keeps {counted(shelf.limit, "run")} (<code>%config SotViews.max_runs</code>)
            and has let {shelf.dropped} go.
          </p>
        )}
        {!selected && <FirstSteps loaded={shelf !== null} />}
      </div>
      {selected?.live && <RunView parcel={selected.live} host={host} />}
      {selected && !selected.live && <Selected key={selected.id} run={selected} host={host} />}
    </>
  );
}

function whereabouts({ live, saved }: Listed) {
  if (live) return "Running";
  return saved ? `In [${saved.count ?? "*"}]` : "In the kernel";
}

function FirstSteps({ loaded }: { loaded: boolean }) {
  return (
    <div class="sot-first-steps">
      <p>No runs in this notebook yet.</p>
      {!loaded && (
        <p>
          First run <code>%load_ext sot_notebook</code>.
        </p>
      )}
      <p>
        Start a cell with <code>%%sot</code> to see what compiles, and why the rest does not.
      </p>
      <p>
        Start one with <code>%%backward_debug</code> to find the forward line behind a backward
        error, a NaN or a missing gradient.
      </p>
    </div>
  );
}

function Selected({ run, host }: { run: Listed; host: Host }) {
  // The key names the content, so the first parcel stays good when its output is replaced.
  const [parcel, setParcel] = useState<Parcel | null | undefined>(run.saved?.parcel);
  useEffect(() => {
    if (parcel === undefined) host.fetch?.(run.key).then(setParcel);
  }, [parcel, host, run.key]);
  if (parcel) return <RunView parcel={parcel} host={host} />;
  return (
    <div class="sot">
      <Empty>{parcel === null ? "The kernel no longer has it." : "Waiting for the kernel…"}</Empty>
    </div>
  );
}
