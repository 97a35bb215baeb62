/** Turns a pass's GradNodes into vertices, with the layers that are not open folded into one. */
import type { Finding, Node } from "../../run/records";
import { counted, placeName } from "../format";
import { groupBy } from "../grouping";
import type { Vertex } from "../parts/layout";

export interface Marks {
  /** The nodes that findings blame. */
  readonly failing: ReadonlySet<number | null>;
  /** The nodes that carried a bad value. */
  readonly path: ReadonlySet<number | null>;
}

interface Folded {
  readonly vertices: Map<string, Vertex>;
  /** The node that each vertex opens. */
  readonly opens: Map<string, Node>;
}

export function marksOf(findings: readonly Finding[]): Marks {
  const failing = new Set(findings.map((finding) => finding.node_id));
  return { failing, path: new Set([...failing, ...findings.flatMap(({ path }) => path)]) };
}

/** Each node's layers inside its model, outermost first: `Net.a.b` gives `Net.a` and `Net.a.b`. */
export function layersOf(nodes: readonly Node[]): Map<number, string[]> {
  // A parameter's node has no layer of its own, and belongs with what uses it.
  const users = new Map(nodes.flatMap(({ next, layer }) => next.map((id) => [id, layer])));
  return new Map(
    nodes.map(({ id, layer, next }) => {
      const path = layer || (next.length ? "" : users.get(id));
      const parts = path ? path.split(".") : [];
      return [id, parts.slice(1).map((_, index) => parts.slice(0, index + 2).join("."))];
    }),
  );
}

/** `foldOf` names the layer that a node is folded into, if any. */
export function fold(
  nodes: readonly Node[],
  marks: Marks,
  foldOf: (node: Node) => string | undefined,
): Folded {
  const groups = groupBy(nodes, (node) => foldOf(node) ?? node.id);
  const ids = new Map<number, string>();
  const vertices = new Map<string, Vertex>();
  const opens = new Map<string, Node>();
  for (const [key, group] of groups) {
    const failing = group.find(({ id, state }) => marks.failing.has(id) || state === "failed");
    const carrying = group.find(({ id }) => marks.path.has(id));
    const idle = group.every(({ state }) => state === "not reached");
    const tone = failing ? "bad" : carrying ? "warn" : idle ? "quiet" : undefined;
    const node = failing ?? carrying ?? group[0];
    const id = String(node.id);
    const label = group.length > 1 ? foldLabel(String(key), group.length) : nodeLabel(node);
    vertices.set(id, { ...label, tone, arrows: new Map() });
    opens.set(id, node);
    for (const member of group) ids.set(member.id, id);
  }
  for (const { id, next } of nodes) {
    const from = ids.get(id) ?? "";
    const arrows = vertices.get(from)?.arrows;
    for (const target of next) {
      const to = ids.get(target);
      const marked = marks.path.has(id) && marks.path.has(target);
      if (to !== undefined && to !== from) arrows?.set(to, marked || Boolean(arrows.get(to)));
    }
  }
  return { vertices, opens };
}

function foldLabel(layer: string, size: number) {
  return { title: layer, detail: counted(size, "node"), shape: "fold" } as const;
}

function nodeLabel({ name, call, next, stack }: Node) {
  if (!next.length && call) return { title: call, detail: name, shape: "source" } as const;
  const line = stack.findLast((frame) => !frame.library);
  return { title: name, detail: line ? placeName(line) : call };
}
