/** Chooses which part of a graph to draw, and places it. */
import { Graph, layout, type Point } from "@dagrejs/dagre";
import type { Tone } from "./Pane";
import { type Box, CHARACTER } from "./scrolling";

export interface Vertex {
  readonly title: string;
  readonly detail: string;
  readonly tone?: Tone | undefined;
  /** A `source` is an input or a leaf; a `fold` stands for many vertices. */
  readonly shape?: "source" | "fold" | undefined;
  /** The vertices that its arrows point to, and whether each arrow is marked. */
  readonly arrows: Map<string, boolean>;
}

export type Vertices = ReadonlyMap<string, Vertex>;

export interface Placed extends Box {
  readonly id: string;
  readonly vertex: Vertex;
  /** How many of its neighbours are not drawn. */
  readonly hidden: number;
}

export interface Drawing {
  readonly width: number;
  readonly height: number;
  /** In reading order. */
  readonly boxes: readonly Placed[];
  readonly arrows: readonly { readonly path: string; readonly marked: boolean }[];
}

/** Layout time grows faster than the graph, and nobody reads more than this at once. */
const MOST_DRAWN = 60;
const MOST_LETTERS = 32;

export function draw(vertices: Vertices, centre: string): Drawing {
  const neighbours = neighboursIn(vertices);
  const shown = vertices.size > MOST_DRAWN ? nearest(neighbours, centre) : new Set(vertices.keys());
  const drawn = [...vertices].filter(([id]) => shown.has(id));
  const graph = new Graph().setGraph({ nodesep: 14, ranksep: 24, marginx: 14, marginy: 14 });
  for (const [id, { title, detail, arrows }] of drawn) {
    const letters = Math.min(Math.max(title.length, detail.length * 0.9), MOST_LETTERS);
    graph.setNode(id, { width: letters * CHARACTER + 22, height: detail ? 38 : 24 });
    for (const [to, marked] of arrows) if (shown.has(to)) graph.setEdge(id, to, { marked });
  }
  layout(graph);
  const boxes = drawn.map(([id, vertex]) => {
    const { x, y, width, height } = graph.node(id);
    const hidden = [...(neighbours.get(id) ?? [])].filter((other) => !shown.has(other)).length;
    return { id, vertex, hidden, x: x - width / 2, y: y - height / 2, width, height };
  });
  return {
    width: graph.graph().width,
    height: graph.graph().height,
    boxes: boxes.sort((a, b) => middle(a).y - middle(b).y || a.x - b.x),
    arrows: graph.edges().map((edge) => {
      const { points, marked } = graph.edge(edge);
      return { path: curve(points), marked };
    }),
  };
}

/** The end of a title that is too long for its box: dotted names differ at their ends. */
export function fitted(title: string): string {
  return title.length > MOST_LETTERS ? `…${title.slice(1 - MOST_LETTERS)}` : title;
}

export function middle({ x, y, width, height }: Box): Point {
  return { x: x + width / 2, y: y + height / 2 };
}

function neighboursIn(vertices: Vertices): Map<string, Set<string>> {
  const neighbours = new Map([...vertices.keys()].map((id) => [id, new Set<string>()]));
  for (const [id, { arrows }] of vertices) {
    for (const to of arrows.keys()) {
      neighbours.get(id)?.add(to);
      neighbours.get(to)?.add(id);
    }
  }
  return neighbours;
}

/** Breadth first: a set is iterated in the order it grows. */
function nearest(neighbours: Map<string, Set<string>>, centre: string): Set<string> {
  const found = new Set([centre]);
  for (const id of found) {
    for (const other of neighbours.get(id) ?? []) if (found.size < MOST_DRAWN) found.add(other);
  }
  return found;
}

/** A path that rounds each bend. */
function curve(points: readonly Point[]): string {
  return points
    .map((point, index) => {
      const next = points[index + 1];
      const here = `${point.x},${point.y}`;
      if (index === 0 || !next) return (index ? "L" : "M") + here;
      return `Q${here} ${(point.x + next.x) / 2},${(point.y + next.y) / 2}`;
    })
    .join("");
}
