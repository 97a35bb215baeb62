/** The GradNode graph of one pass, opened at the failure. */
import { useMemo, useRef, useState } from "preact/hooks";
import type { Diagnosis, Node, Pass } from "../../run/records";
import { Empty, Pane, Toggle } from "../parts/Pane";
import { Picture } from "../parts/Picture";
import { useSession } from "../session";
import { fold, layersOf, marksOf } from "./folding";
import { NodeDetails } from "./NodeDetails";
import { PassPicker, usePass } from "./passes";

/** A graph larger than this starts folded. */
const MOST_UNFOLDED = 40;
const LEGEND = " Red is blamed; amber carried the bad value.";

export function Backward({ run }: { run: Diagnosis }) {
  const { selection } = useSession();
  const pass = usePass(run);
  const numbered = (id?: number | null) => pass?.nodes.find((node) => node.id === id);
  const blamed = run.findings.find((found) => found.pass_number === pass?.number);
  const node = numbered(selection.node) ?? numbered(blamed?.node_id) ?? pass?.nodes[0];
  if (!pass || !node) return <Empty>No GradNode was observed in this run.</Empty>;
  return <PassGraph key={pass.number} run={run} pass={pass} node={node} />;
}

function PassGraph({ run, pass, node }: { run: Diagnosis; pass: Pass; node: Node }) {
  const { select } = useSession();
  const choose = (chosen?: Node) => chosen && select({ pass: pass.number, node: chosen.id });
  const findings = useMemo(
    () => run.findings.filter((finding) => finding.pass_number === pass.number),
    [run, pass],
  );
  const layers = useMemo(() => layersOf(pass.nodes), [pass]);
  const [folding, setFolding] = useState(pass.nodes.length > MOST_UNFOLDED);
  const open = useOpenLayers(folding ? (layers.get(node.id) ?? []) : null);
  const { vertices, opens } = useMemo(
    () =>
      fold(pass.nodes, marksOf(findings), ({ id }) =>
        layers.get(id)?.find((layer) => open && !open.has(layer)),
      ),
    [pass, findings, layers, open],
  );
  return (
    <>
      <div class="sot-toolbar">
        <PassPicker run={run} pass={pass} />
        <input
          type="search"
          aria-label="Find a node"
          placeholder="Find a node or layer ↵"
          onKeyDown={({ key, currentTarget: input }) => {
            if (key !== "Enter") return;
            const found = nextMatch(pass.nodes, node, input.value);
            input.setCustomValidity(found ? "" : "No node or layer has this in its name.");
            input.reportValidity();
            choose(found);
          }}
          onInput={(event) => event.currentTarget.setCustomValidity("")}
        />
        {pass.nodes.some(({ layer }) => layer) && (
          <Toggle on={folding} onChange={setFolding}>
            Fold by layer
          </Toggle>
        )}
      </div>
      <div class="sot-split sot-backward">
        <Pane title="GradNodes" detail={`Gradients flow down.${findings.length ? LEGEND : ""}`}>
          <Picture
            vertices={vertices}
            selected={String(node.id)}
            onSelect={(id) => choose(opens.get(id))}
          />
        </Pane>
        <NodeDetails node={node} findings={findings} />
      </div>
    </>
  );
}

/** The layers that the selection has been in since folding began; null when nothing folds. */
function useOpenLayers(current: readonly string[] | null): ReadonlySet<string> | null {
  const open = useRef<ReadonlySet<string> | null>(null);
  if (!current) open.current = null;
  else if (!open.current || current.some((layer) => !open.current?.has(layer))) {
    open.current = new Set([...(open.current ?? []), ...current]);
  }
  return open.current;
}

function nextMatch(nodes: readonly Node[], after: Node, query: string): Node | undefined {
  const start = nodes.indexOf(after) + 1;
  const wanted = searchable(query.trim());
  return [...nodes.slice(start), ...nodes.slice(0, start)].find(({ name, call, layer }) =>
    searchable(`${name} ${call} ${layer}`).includes(wanted),
  );
}

/** A layer is `layers[2]` in source and `layers.2` in a state dict. Either finds it. */
function searchable(text: string): string {
  return text
    .toLowerCase()
    .replace(/\[['"]?/g, ".")
    .replace(/['"]?\]/g, ".")
    .replaceAll("..", ".");
}
