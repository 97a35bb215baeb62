/** The relative difference of each pair, on a logarithmic scale, in the order of the run. */
import { useMemo } from "preact/hooks";
import type { PairedTensor } from "../../run/records";
import { share } from "../format";
import { groupBy } from "../grouping";

const HEIGHT = 170;
const TOP = 24;
/** Exact agreement has a row of its own, under the scale. */
const ZERO = HEIGHT - 10;
const BOTTOM = ZERO - 16;
const LOWEST = -8;
const TICKS = [1, 1e-2, 1e-4, 1e-6, 1e-8];

interface Props {
  readonly pairs: readonly PairedTensor[];
  readonly partsAt: number | null;
  readonly picked: number;
  readonly onPick: (index: number) => void;
}

export function Chart({ pairs, partsAt, picked, onPick }: Props) {
  const x = (position: number) => `${(100 * position) / pairs.length}%`;
  const pick = (index: number) => onPick(Math.min(Math.max(index, 0), pairs.length - 1));
  const drawing = useMemo(() => <Points pairs={pairs} />, [pairs]);
  const current = pairs[picked];

  function onClick(event: MouseEvent) {
    const { left, width } = (event.currentTarget as Element).getBoundingClientRect();
    pick(Math.floor(((event.clientX - left) / width) * pairs.length));
  }
  function onKeyDown(event: KeyboardEvent) {
    const moves = { ArrowLeft: picked - 1, ArrowRight: picked + 1, Home: 0, End: pairs.length };
    if (!(event.key in moves)) return;
    event.preventDefault();
    pick(moves[event.key as keyof typeof moves]);
  }

  return (
    <div class="sot-chart">
      <div class="sot-scale" aria-hidden="true">
        {(pairs.some((pair) => pair.difference !== null) ? [...TICKS, 0] : [1, 0]).map(
          (tick, _, all) => (
            <span key={tick} style={{ top: `${height(tick)}px` }}>
              {all.length > 2 ? share(tick) : tick ? "differs" : "same"}
            </span>
          ),
        )}
      </div>
      <div
        role="slider"
        aria-label="Relative difference along the run"
        aria-valuemin={0}
        aria-valuemax={pairs.length - 1}
        aria-valuenow={picked}
        tabIndex={0}
        data-home="compare"
        onClick={onClick}
        onKeyDown={onKeyDown}
      >
        <svg width="100%" height={HEIGHT} aria-hidden="true">
          {drawing}
          {partsAt !== null && (
            <line
              class="sot-jump"
              x1={x(partsAt + 0.5)}
              x2={x(partsAt + 0.5)}
              y1={16}
              y2={HEIGHT}
            />
          )}
          {current && <circle class="sot-picked" cx={x(picked + 0.5)} cy={level(current)} r={6} />}
        </svg>
      </div>
      <p class="sot-legend sot-muted">
        <span class="sot-info">● agrees</span> <span class="sot-bad">● differs</span>
        {pairs.some((pair) => pair.allowance) && <span>— what rounding explains</span>}
        <span>Shaded: backward, then update. Click to pick; the arrow keys move.</span>
      </p>
    </div>
  );
}

function Points({ pairs }: { pairs: readonly PairedTensor[] }) {
  const x = (position: number) => `${(100 * position) / pairs.length}%`;
  const numbered = [...pairs.entries()];
  const phases = [...groupBy(numbered, ([, pair]) => `${pair.step} ${pair.phase}`).values()];
  const steps = [...groupBy(numbered, ([, pair]) => pair.step).values()];
  // Steps of a few points each would be a blur of stripes and numbers.
  const isWide = (stretch: readonly unknown[], least: number) =>
    stretch.length > least * pairs.length;
  const radius = pairs.length > 400 ? 1.5 : 2.5;
  return (
    <>
      {phases.map((stretch) => {
        const [[start, { phase }]] = stretch;
        const box = { x: x(start), width: x(stretch.length), y: 16, height: HEIGHT - 16 };
        return isWide(stretch, 0.004) && <rect key={start} class={`sot-phase-${phase}`} {...box} />;
      })}
      {TICKS.map((tick) => (
        <line key={tick} class="sot-tick" x1="0" x2="100%" y1={height(tick)} y2={height(tick)} />
      ))}
      {labelled(steps, pairs.length).map(([start, step]) => (
        <text key={start} x={x(start)} y={11}>
          step {step}
        </text>
      ))}
      {pairs.map(({ allowance }, index) => {
        const y = height(allowance ?? 0);
        const ends = { x1: x(index), x2: x(index + 1), y1: y, y2: y };
        return !!allowance && <line key={index} class="sot-allowance" {...ends} />;
      })}
      {pairs.map((pair, index) => (
        <circle
          key={index}
          class={pair.differs ? "sot-bad" : "sot-info"}
          cx={x(index + 0.5)}
          cy={level(pair)}
          r={radius}
        />
      ))}
    </>
  );
}

/** Where some of the steps start: those that leave room for their labels. */
function labelled(steps: readonly (readonly [number, PairedTensor])[][], count: number) {
  const found: [number, number][] = [];
  for (const [start, { step }] of steps.flatMap((stretch) => stretch.slice(0, 1))) {
    const previous = found.at(-1)?.[0] ?? -Infinity;
    if (start - previous > count / 7 && start < count * 0.9) found.push([start, step]);
  }
  return found;
}

function level({ difference, differs }: PairedTensor): number {
  return height(difference ?? Number(differs));
}

function height(difference: number): number {
  if (!difference) return ZERO;
  const exponent = Math.min(Math.max(Math.log10(difference), LOWEST), 0);
  return TOP + ((BOTTOM - TOP) * exponent) / LOWEST;
}
