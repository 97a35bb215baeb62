/** One figure against the steps. It is logarithmic if it is positive and spans a wide range. */
import { useMemo } from "preact/hooks";
import { figure } from "../../format";
import { along, type Figures, heights } from "./scales";

const WIDE_RANGE = 50;

interface Props {
  readonly title: string;
  readonly steps: readonly number[];
  readonly figures: Figures;
}

export function Curve({ title, steps, figures }: Props) {
  const drawn = useMemo(() => draw(steps, figures), [steps, figures]);
  if (!drawn) return null;
  const { line, gaps, low, high, logarithmic } = drawn;
  const range = low === high ? figure(low) : `${figure(low)} to ${figure(high)}`;
  return (
    <>
      <div class="sot-axis-label">
        {title}
        <span class="sot-muted">
          {range}
          {logarithmic && ", log"}
        </span>
      </div>
      <svg class="sot-curve" viewBox="0 -4 1000 108" preserveAspectRatio="none" role="img">
        <title>
          {title}: {range}
        </title>
        <path class="sot-bad" d={gaps} />
        <path class="sot-info" d={line} />
      </svg>
    </>
  );
}

function draw(steps: readonly number[], figures: Figures) {
  const plain = heights(figures, false);
  if (plain.isEmpty) return null;
  const logarithmic = plain.low > 0 && plain.high > WIDE_RANGE * plain.low;
  const { of, low, high } = heights(figures, logarithmic);
  const { share } = along(steps);
  let [line, gaps, isJoined] = ["", "", false];
  for (const [index, step] of steps.entries()) {
    const [value = null, x] = [figures[index], (1000 * share(step)).toFixed(1)];
    if (value === null) continue;
    // A NaN or an infinity is a tick at the top. The empty stroke makes a lone point a dot.
    if (!Number.isFinite(value)) gaps += `M${x} 0v12`;
    else line += `${isJoined ? "L" : "M"}${x} ${(100 - 100 * of(value)).toFixed(1)}h0`;
    isJoined = Number.isFinite(value);
  }
  return { line, gaps, low, high, logarithmic };
}
