/** A graph as a picture: buttons over arrows, drawn around the selected one. */
import { useLayoutEffect, useRef } from "preact/hooks";
import { classes, whole } from "../format";
import { type Drawing, draw, fitted, middle, type Placed, type Vertices } from "./layout";
import { useKeptInView } from "./scrolling";

interface Props {
  readonly vertices: Vertices;
  readonly selected: string;
  readonly onSelect: (id: string) => void;
}

export function Picture({ vertices, selected, onSelect }: Props) {
  const drawing = useDrawing(vertices, selected);
  const { width, height, boxes } = drawing;
  const current = boxes.find((box) => box.id === selected);
  const ref = useKeptInView(withMargin(current));

  // Opening a fold removes the button that had the focus.
  const hadFocus = ref.current?.matches(":focus-within");
  useLayoutEffect(() => {
    if (hadFocus && !ref.current?.matches(":focus-within")) {
      ref.current?.querySelector<HTMLElement>('[tabindex="0"]')?.focus({ preventScroll: true });
    }
  });

  const onKeyDown = (event: KeyboardEvent, from: Placed) => {
    if (!event.key.startsWith("Arrow")) return;
    event.preventDefault();
    const next = neighbour(boxes, from, event.key);
    if (next) ref.current?.querySelectorAll("button")[boxes.indexOf(next)]?.focus();
    if (next && next.vertex.shape !== "fold") onSelect(next.id);
  };

  return (
    <div class="sot-picture">
      <div class="sot-canvas" ref={ref}>
        <div style={{ width: `${width}px`, height: `${height}px` }}>
          <Arrows drawing={drawing} />
          {boxes.map((box) => (
            <button
              key={box.id}
              type="button"
              class={vertexClasses(box)}
              style={`left:${box.x}px;top:${box.y}px;width:${box.width}px;height:${box.height}px`}
              title={`${box.vertex.title}\n${box.vertex.detail}`}
              aria-pressed={box === current}
              tabIndex={box === current ? 0 : -1}
              onClick={() => onSelect(box.id)}
              onKeyDown={(event) => onKeyDown(event, box)}
            >
              <span>{fitted(box.vertex.title)}</span>
              <small>{box.vertex.detail}</small>
              {box.hidden > 0 && <i>+{box.hidden}</i>}
            </button>
          ))}
        </div>
      </div>
      {boxes.length < vertices.size && (
        <p class="sot-note">
          The nearest {boxes.length} of {whole(vertices.size)}. Select one marked + to go on.
        </p>
      )}
    </div>
  );
}

function Arrows({ drawing }: { drawing: Drawing }) {
  // An id would be shared with, and hidden with, every other picture on the page.
  const head = useRef(`sot-head-${Math.random().toString(36).slice(2)}`).current;
  return (
    <svg width={drawing.width} height={drawing.height} aria-hidden="true">
      {[false, true].map((marked) => (
        <g key={marked} class={marked ? "sot-warn" : "sot-quiet"}>
          <marker
            id={`${head}-${marked}`}
            viewBox="0 0 6 6"
            refX="6"
            refY="3"
            markerWidth="7"
            markerHeight="7"
            markerUnits="userSpaceOnUse"
            orient="auto"
          >
            <polygon points="0,0 6,3 0,6" />
          </marker>
          {drawing.arrows
            .filter((arrow) => arrow.marked === marked)
            .map(({ path }) => (
              <path key={path} d={path} marker-end={`url(#${head}-${marked})`} />
            ))}
        </g>
      ))}
    </svg>
  );
}

/** The picture holds still until the selection reaches the edge of what is drawn. */
function useDrawing(vertices: Vertices, selected: string): Drawing {
  const last = useRef<{ vertices: Vertices; centre: string; drawing: Drawing } | null>(null);
  const box = last.current?.drawing.boxes.find(({ id }) => id === selected);
  const inside = last.current?.centre === selected || box?.hidden === 0;
  if (last.current?.vertices !== vertices || !inside) {
    last.current = { vertices, centre: selected, drawing: draw(vertices, selected) };
  }
  return last.current.drawing;
}

function withMargin({ x = 0, y = 0, width = 0, height = 0 }: Partial<Placed> = {}) {
  return { x, y: y - height, width, height: 3 * height };
}

function vertexClasses({ vertex: { tone, shape } }: Placed): string {
  return classes("sot-vertex", tone && `sot-${tone}`, shape && `sot-${shape}`);
}

/** Left and right go in reading order; up and down go to the nearest box in the next row. */
function neighbour(boxes: readonly Placed[], from: Placed, key: string): Placed | undefined {
  if (key === "ArrowLeft") return boxes[boxes.indexOf(from) - 1];
  if (key === "ArrowRight") return boxes[boxes.indexOf(from) + 1];
  const { x, y } = middle(from);
  const ahead = (box: Placed) => (middle(box).y - y) * (key === "ArrowDown" ? 1 : -1);
  const aside = (box: Placed) => Math.abs(middle(box).x - x);
  return boxes
    .filter((box) => ahead(box) > 0)
    .sort((a, b) => ahead(a) - ahead(b) || aside(a) - aside(b))[0];
}
