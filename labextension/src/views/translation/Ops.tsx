/** A captured graph's ops as a picture, with the line of the selected one. */
import { useMemo, useState } from "preact/hooks";
import type { Graph, GraphOp } from "../../run/records";
import { Frame } from "../parts/Code";
import type { Vertex } from "../parts/layout";
import { Pane } from "../parts/Pane";
import { Picture } from "../parts/Picture";

/** A model's parameters, drawn beside its ops, would push the ops apart and out of sight. */
const MOST_INPUTS_DRAWN = 4;

export function Ops({ graph }: { graph: Graph }) {
  const vertices = useMemo(() => verticesOf(graph), [graph]);
  const [selected, setSelected] = useState("0");
  const op = graph.ops[Number(selected)];
  return (
    <Pane title="Ops" detail="Arrows follow the data.">
      <Picture vertices={vertices} selected={selected} onSelect={setSelected} />
      <footer>
        {op ? (
          <>
            <Frame at={op.location} culprit />
            <code class="sot-muted">{callOf(op)}</code>
          </>
        ) : (
          <p>
            <code>{vertices.get(selected)?.title}</code> is an input of the graph.
          </p>
        )}
      </footer>
    </Pane>
  );
}

function callOf({ name, inputs, outputs }: GraphOp): string {
  return `${outputs.length ? `${outputs.join(", ")} = ` : ""}${name}(${inputs.join(", ")})`;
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
  if (vertices.size - ops.length <= MOST_INPUTS_DRAWN) return vertices;
  return new Map([...vertices].filter(([, { shape }]) => shape !== "source"));
}
