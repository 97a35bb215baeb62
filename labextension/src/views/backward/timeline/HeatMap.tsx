/** A figure for each layer and step, as a colour on a logarithmic scale. */
import { useEffect, useMemo, useRef } from "preact/hooks";
import { figure } from "../../format";
import { along, type Figures, heights, nearest, percent } from "./scales";

const WIDTH = 1000;
const LABEL_HEIGHT = 15;
const TALLEST = 420;
/** From dark to light, so that its order shows in either theme and without colour vision. */
const RAMP = [
  [38, 32, 92],
  [44, 105, 150],
  [52, 170, 140],
  [250, 226, 70],
] as const;
const NOT_FINITE = [225, 45, 55];

export interface Table {
  readonly steps: readonly number[];
  readonly rows: readonly Figures[];
}

interface Props {
  readonly names: readonly string[];
  readonly table: Table;
  /** The steps of the whole timeline, which set the horizontal scale. */
  readonly steps: readonly number[];
  readonly picked: number;
  readonly onPick: (row: number) => void;
}

export function HeatMap({ names, table, steps, picked, onPick }: Props) {
  const canvas = useRef<HTMLCanvasElement>(null);
  const scale = useMemo(() => heights(table.rows.flat(), true), [table]);
  useEffect(() => {
    canvas.current?.getContext("2d")?.putImageData(paint(table, steps, scale.of), 0, 0);
  }, [table, steps, scale]);
  const rowHeight = Math.max(Math.min(Math.floor(TALLEST / names.length), LABEL_HEIGHT), 1);
  const stride = Math.ceil(LABEL_HEIGHT / rowHeight);
  const place = (row: number) => ({ top: percent(row / names.length) });
  const pick = ({ clientY, currentTarget }: MouseEvent) => {
    const { top, height } = (currentTarget as Element).getBoundingClientRect();
    onPick(Math.min(Math.floor(((clientY - top) / height) * names.length), names.length - 1));
  };
  return (
    <>
      <div class="sot-layer-names">
        {names.map(
          (name, row) =>
            row % stride === 0 && (
              <code key={name} style={place(row)} title={name}>
                <bdi>{name}</bdi>
              </code>
            ),
        )}
      </div>
      <div
        class="sot-heat"
        style={{ height: `${rowHeight * names.length}px` }}
        onPointerDown={pick}
      >
        <canvas ref={canvas} width={WIDTH} height={names.length} />
        <div class="sot-picked-row" style={{ ...place(picked), height: `${rowHeight}px` }} />
      </div>
      <div />
      <div class="sot-legend sot-muted">
        {!scale.isEmpty && (
          <>
            {figure(scale.low)}
            <i style={{ background: `linear-gradient(90deg,${RAMP.map((it) => `rgb(${it})`)})` }} />
            {figure(scale.high)}
          </>
        )}
        <i class="sot-swatch" style={{ background: `rgb(${NOT_FINITE})` }} />
        NaN or Inf
      </div>
    </>
  );
}

/** Where several steps fall in one pixel it shows their largest figure, so that no spike is lost. */
function paint({ steps, rows }: Table, all: readonly number[], of: (value: number) => number) {
  const image = new ImageData(WIDTH, rows.length);
  const { step, share } = along(all);
  const end = Math.min(WIDTH * share((steps.at(-1) ?? 0) + 0.5), WIDTH);
  const edges = Array.from({ length: WIDTH + 1 }, (_, x) => nearest(steps, step(x / WIDTH)));
  for (const [y, row] of rows.entries()) {
    const levels = row.map((it) => (it === null ? -1 : Number.isFinite(it) ? of(it) : Infinity));
    const colours = levels.map(colour);
    for (let x = 0; x < end; x++) {
      let worst = edges[x] ?? 0;
      for (let column = worst + 1; column <= (edges[x + 1] ?? 0); column++) {
        if ((levels[column] ?? -1) > (levels[worst] ?? -1)) worst = column;
      }
      image.data.set(colours[worst] ?? [], 4 * (y * WIDTH + x));
    }
  }
  return image;
}

function colour(level: number): number[] {
  if (level < 0) return [];
  if (level === Infinity) return [...NOT_FINITE, 255];
  const position = level * (RAMP.length - 1);
  const index = Math.min(Math.floor(position), RAMP.length - 2);
  const [from = RAMP[0], to = RAMP[0]] = RAMP.slice(index);
  return [...from.map((part, n) => part + ((to[n] ?? 0) - part) * (position - index)), 255];
}
