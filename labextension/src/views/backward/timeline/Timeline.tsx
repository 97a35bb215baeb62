/** The course of a run: its curves, and a heat map of layers against steps, with the verdicts. */
import { useMemo, useRef, useState } from "preact/hooks";
import type { Diagnosis, Timeline } from "../../../run/records";
import { whole } from "../../format";
import { Toggle } from "../../parts/Pane";
import { useSession } from "../../session";
import { KINDS, verdictsOf } from "../Findings";
import { Curve } from "./Curve";
import { HeatMap, type Table } from "./HeatMap";
import { StepTable, shown } from "./StepTable";
import { along, nearest, percent } from "./scales";

const MEASURES = ["Gradient norm", "Growth of the gradient", "Update size"] as const;
type Measure = (typeof MEASURES)[number];

export function TimelineView({ run, timeline }: { run: Diagnosis; timeline: Timeline }) {
  const { selection, select } = useSession();
  const { steps, layers } = timeline;
  const verdicts = useMemo(() => verdictsOf(run).filter((it) => it.pass_number !== null), [run]);
  const marks = useMemo(
    () => new Map(verdicts.toReversed().map((it) => [it.pass_number ?? 0, KINDS[it.kind][0]])),
    [verdicts],
  );
  const names = useMemo(() => layers.map(({ name }) => name), [layers]);
  const [measure, setMeasure] = useState<Measure>(MEASURES[0]);
  const [asText, setAsText] = useState(false);
  const [row, setRow] = useState(Math.max(names.indexOf(verdicts[0]?.layer ?? ""), 0));
  const table = useMemo(() => tableOf(timeline, measure), [timeline, measure]);
  const plot = useRef<HTMLDivElement>(null);

  const index = nearest(steps, selection.pass ?? verdicts[0]?.pass_number ?? Infinity);
  const step = steps[index] ?? 0;
  const { share, step: stepAt } = along(steps);
  const column = nearest(table.steps, step);
  const goTo = (to: number) =>
    select({ pass: steps[Math.max(Math.min(to, steps.length - 1), 0)] ?? null, node: null });
  const onPointerDown = ({ clientX }: MouseEvent) => {
    const { left = 0, width = 1 } = plot.current?.getBoundingClientRect() ?? {};
    if (clientX >= left) goTo(nearest(steps, stepAt((clientX - left) / width)));
  };
  const onKeyDown = (event: KeyboardEvent) => {
    const page = Math.ceil(steps.length / 10);
    const across = { ArrowLeft: -1, ArrowRight: 1, PageUp: -page, PageDown: page }[event.key];
    const end = { Home: 0, End: steps.length }[event.key];
    const down = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (down) setRow(Math.max(Math.min(row + down, names.length - 1), 0));
    else if (across || end !== undefined) goTo(end ?? index + (across ?? 0));
    else return;
    event.preventDefault();
  };
  const curves = [
    ["Loss", timeline.loss],
    ["Gradient norm", timeline.gradient_norm],
    ["Learning rate", timeline.learning_rate],
  ] as const;
  const measured = table.steps[column];
  const readout = [
    `Step ${whole(step)}${marks.has(step) ? ` (${marks.get(step)})` : ""}: `,
    curves.map(([title, figures]) => `${title.toLowerCase()} ${shown(figures[index])}`).join(", "),
    measured === undefined || !names.length
      ? "."
      : `. ${measure} of ${names[row]}: ${shown(table.rows[row]?.[column])}` +
        (measured === step ? "." : ` in step ${whole(measured)}.`),
  ].join("");

  return (
    <>
      <div class="sot-toolbar">
        {names.length > 0 && (
          <select
            aria-label="Figure for each layer"
            value={measure}
            onChange={(event) => setMeasure(event.currentTarget.value as Measure)}
          >
            {MEASURES.map((it) => (
              <option key={it}>{it}</option>
            ))}
          </select>
        )}
        <Toggle on={asText} onChange={setAsText}>
          As a table
        </Toggle>
        {[...marks].toReversed().map(([at, tag]) => (
          <button key={at} type="button" class="sot-link" onClick={() => goTo(nearest(steps, at))}>
            {tag}: step {whole(at)}
          </button>
        ))}
      </div>
      <p class="sot-readout">{readout}</p>
      {asText ? (
        <StepTable
          timeline={timeline}
          layer={names[row]}
          ofLayer={(at) => table.rows[row]?.[table.steps.indexOf(at)]}
          marks={marks}
        />
      ) : (
        <div
          class="sot-timeline"
          role="slider"
          tabIndex={0}
          data-home="timeline"
          aria-label="Step. Up and down choose the layer"
          aria-valuemin={steps[0]}
          aria-valuemax={steps.at(-1)}
          aria-valuenow={step}
          aria-valuetext={readout}
          onKeyDown={onKeyDown}
          onPointerDown={onPointerDown}
        >
          {curves.map(([title, figures]) => (
            <Curve key={title} title={title} steps={steps} figures={figures} />
          ))}
          <div class="sot-axis-label">Step</div>
          <div class="sot-steps sot-muted">
            <span>{whole(steps[0] ?? 0)}</span>
            <span>{whole(steps.at(-1) ?? 0)}</span>
          </div>
          {names.length > 0 && table.steps.length > 0 && (
            <HeatMap names={names} table={table} steps={steps} picked={row} onPick={setRow} />
          )}
          <div class="sot-cursors" ref={plot}>
            {[...marks.keys()].map((at) => (
              <i key={at} class="sot-bad" style={{ left: percent(share(at)) }} />
            ))}
            <b style={{ left: percent(share(step)) }} />
          </div>
        </div>
      )}
    </>
  );
}

function tableOf({ layers, layer_steps, update_steps }: Timeline, measure: Measure): Table {
  if (measure === "Update size") {
    return { steps: update_steps, rows: layers.map((layer) => layer.update_size) };
  }
  const rows = layers.map(({ gradient_norm: norms }) => {
    const first = measure === "Gradient norm" ? 1 : (norms.find(Boolean) ?? 1);
    return norms.map((norm) => norm && norm / first);
  });
  return { steps: layer_steps, rows };
}
