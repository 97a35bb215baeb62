/** Where steps and figures fall in the timeline's pictures. */
export type Figures = readonly (number | null)[];

/** How far along the run a step is, from 0 to 1. Each step is the middle of its own stretch. */
export function along(steps: readonly number[]) {
  const first = (steps[0] ?? 1) - 0.5;
  const length = (steps.at(-1) ?? 1) + 0.5 - first;
  return {
    share: (step: number) => (step - first) / length,
    step: (share: number) => first + share * length,
  };
}

/** The index of the step that is nearest to `step`, in a sorted list. */
export function nearest(steps: readonly number[], step: number): number {
  let [low, high] = [0, steps.length - 1];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (((steps[middle] ?? 0) + (steps[middle + 1] ?? 0)) / 2 < step) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** The extremes of the finite figures, and each one's height between them, from 0 to 1. */
export function heights(figures: Figures, logarithmic: boolean) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of figures) {
    if (value === null || !Number.isFinite(value) || (logarithmic && value <= 0)) continue;
    [low, high] = [Math.min(low, value), Math.max(high, value)];
  }
  const warp = logarithmic ? Math.log10 : (value: number) => value;
  const span = warp(high) - warp(low);
  const of = (value: number) =>
    value < low ? 0 : span > 0 ? (warp(value) - warp(low)) / span : 0.5;
  return { low, high, of, isEmpty: low > high };
}

export function percent(share: number): string {
  return `${100 * share}%`;
}
