/** A captured graph: how it ran, its ops as a picture, and the code that was made from it. */
import { useState } from "preact/hooks";
import type { Graph, Translation } from "../../run/records";
import { counted, duration, placeName } from "../format";
import { Listing } from "../parts/Code";
import { Empty, NotObserved, Pane } from "../parts/Pane";
import { useSession } from "../session";
import { indexOfStep } from "./moves";
import { Ops } from "./Ops";
import { Paths } from "./Paths";

export function Graphs({ run }: { run: Translation }) {
  const { selection, select } = useSession();
  const graph = run.graphs.find(({ id }) => id === selection.graph) ?? run.graphs[0];
  if (!graph) return <Empty>No tensor op was captured in this run.</Empty>;
  const step = indexOfStep(run.steps, graph.step);
  const costliestFirst = run.graphs.toSorted((a, b) => (b.seconds ?? 0) - (a.seconds ?? 0));
  return (
    <>
      <div class="sot-toolbar">
        <select
          aria-label="Graph"
          value={graph.id}
          onChange={(event) => select({ graph: Number(event.currentTarget.value) })}
        >
          {costliestFirst.map(({ id, function: name, location, ops, seconds }) => (
            <option key={id} value={id}>
              #{id} {name}, {placeName(location)}: {counted(ops.length, "op")}
              {seconds !== null && `, compiled in ${duration(seconds)}`}
            </option>
          ))}
        </select>
        <button
          type="button"
          class="sot-link"
          onClick={() => select({ view: "guards", graph: graph.id, lookup: null })}
        >
          {counted(graph.guards.length, "guard")} →
        </button>
        {step !== undefined && (
          <button type="button" class="sot-link" onClick={() => select({ view: "steps", step })}>
            Steps →
          </button>
        )}
      </div>
      <Paths paths={graph.paths} />
      <div class="sot-split sot-graph" key={graph.id}>
        <Ops graph={graph} />
        <Generated graph={graph} />
      </div>
    </>
  );
}

function Generated({ graph }: { graph: Graph }) {
  const [shown, setShown] = useState(0);
  const sources = [
    { title: "Python", source: graph.source },
    ...graph.kernels.map(({ name, device, source }) => ({ title: `${name} (${device})`, source })),
  ];
  const source = sources[shown]?.source;
  return (
    <Pane title="Generated code" detail={graph.kernels.length ? "" : "Python"}>
      {graph.kernels.length > 0 && (
        <div class="sot-toolbar">
          <select
            aria-label="Code"
            onChange={(event) => setShown(event.currentTarget.selectedIndex)}
          >
            {sources.map(({ title, source }) => (
              <option key={source}>{title}</option>
            ))}
          </select>
        </div>
      )}
      {source ? <Listing key={shown} source={source} /> : <NotObserved />}
    </Pane>
  );
}
