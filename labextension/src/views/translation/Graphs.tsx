/** A captured graph: its ops as a picture, the Python made from it, and its kernels. */
import { useMemo, useState } from "preact/hooks";
import type { Graph, Translation } from "../../run/records";
import { counted, placeName } from "../format";
import { Frame, Listing } from "../parts/Code";
import type { Vertex } from "../parts/layout";
import { Empty, NotObserved, Pane } from "../parts/Pane";
import { Picture } from "../parts/Picture";
import { useSession } from "../session";
import { indexOfStep } from "./moves";

export function Graphs({ run }: { run: Translation }) {
  const { selection, select } = useSession();
  const graph = run.graphs.find(({ id }) => id === selection.graph) ?? run.graphs[0];
  if (!graph) return <Empty>No tensor op was captured in this run.</Empty>;
  const step = indexOfStep(run.steps, graph.step);
  return (
    <>
      <div class="sot-toolbar">
        <select
          aria-label="Graph"
          value={graph.id}
          onChange={(event) => select({ graph: Number(event.currentTarget.value) })}
        >
          {run.graphs.map(({ id, function: name, location, ops }) => (
            <option key={id} value={id}>
              #{id} {name}, {placeName(location)}: {counted(ops.length, "op")}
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
      <div class="sot-split sot-graph" key={graph.id}>
        <Ops graph={graph} />
        <Generated graph={graph} />
      </div>
    </>
  );
}

function Ops({ graph }: { graph: Graph }) {
  const vertices = useMemo(() => verticesOf(graph), [graph]);
  const [selected, setSelected] = useState("0");
  const op = graph.ops[Number(selected)];
  return (
    <Pane title="Ops" detail="Arrows follow the data.">
      <Picture vertices={vertices} selected={selected} onSelect={setSelected} />
      <footer>
        {op ? (
          <Frame at={op.location} culprit />
        ) : (
          <p>
            <code>{vertices.get(selected)?.title}</code> is an input of the graph.
          </p>
        )}
      </footer>
    </Pane>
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
            {sources.map(({ title }) => (
              <option key={title}>{title}</option>
            ))}
          </select>
        </div>
      )}
      {source ? <Listing key={shown} source={source} /> : <NotObserved />}
    </Pane>
  );
}

/** An op is known by its index, and an input by its name. */
function verticesOf({ ops }: Graph): Map<string, Vertex> {
  const vertices = new Map<string, Vertex>();
  // An in-place op writes a name again, and later readers get its value.
  const writers = new Map<string, Vertex>();
  ops.forEach(({ name, inputs, outputs, result }, index) => {
    for (const input of inputs) {
      if (!writers.has(input)) {
        const vertex: Vertex = { title: input, detail: "", shape: "source", arrows: new Map() };
        writers.set(input, vertex);
        vertices.set(`input ${input}`, vertex);
      }
      writers.get(input)?.arrows.set(String(index), false);
    }
    const detail = outputs.length ? `${outputs.join(", ")}: ${result}` : result;
    const vertex: Vertex = { title: name, detail, arrows: new Map() };
    vertices.set(String(index), vertex);
    for (const output of outputs) writers.set(output, vertex);
  });
  return vertices;
}
