/** Where each of the stepper's controls leads. */
import type { Step } from "../../run/records";

export interface Position {
  readonly steps: readonly Step[];
  readonly index: number;
  readonly step: Step;
  /** Whether plain stepping stops in library code. */
  readonly library: boolean;
}

interface Move {
  readonly label: string;
  readonly help: string;
  readonly key: string;
  /** The index that it leads to; undefined when there is none. */
  readonly to: (from: Position) => number | undefined;
}

export function search(
  steps: readonly Step[],
  from: number,
  direction: 1 | -1,
  wanted: (step: Step) => boolean,
): number | undefined {
  for (let index = from + direction; ; index += direction) {
    const step = steps[index];
    if (!step) return undefined;
    if (wanted(step)) return index;
  }
}

export function indexOfStep(steps: readonly Step[], number: number | null): number | undefined {
  return search(steps, -1, 1, (step) => step.number === number);
}

export const breaks = (step: Step) =>
  step.events.some(({ kind }) => kind === "break" || kind === "fallback");

/** RERAISE only passes on an exception that an earlier step raised. */
export const raises = (step: Step) =>
  step.opname !== "RERAISE" && step.events.some(({ kind }) => kind === "raise");

/** A move to the nearest step that is `wanted` and not folded away. */
function nearest(direction: 1 | -1, wanted: (step: Step, from: Step) => boolean = () => true) {
  return ({ steps, index, step: from, library }: Position) =>
    search(
      steps,
      index,
      direction,
      (step) => (library || !step.location.library) && wanted(step, from),
    );
}

const outside = (step: Step, from: Step) => step.callers.length < from.callers.length;

function over(step: Step, from: Step): boolean {
  const moved = step.code !== from.code || step.location.lineno !== from.location.lineno;
  return outside(step, from) || (step.callers.length === from.callers.length && moved);
}

export const BUTTONS: readonly Move[] = [
  { label: "Back", help: "The instruction before (←)", key: "ArrowLeft", to: nearest(-1) },
  { label: "Forward", help: "The next instruction (→)", key: "ArrowRight", to: nearest(1) },
  {
    label: "Over",
    help: "The next line, without entering calls (↓)",
    key: "ArrowDown",
    to: nearest(1, over),
  },
  { label: "Out", help: "On to the caller (↑)", key: "ArrowUp", to: nearest(1, outside) },
  {
    label: "Next break",
    help: "The next break or fallback (B; Shift+B goes back)",
    key: "b",
    to: ({ steps, index }) => search(steps, index, 1, breaks),
  },
  {
    label: "Next exception",
    help: "The next instruction that raises (E; Shift+E goes back)",
    key: "e",
    to: ({ steps, index }) => search(steps, index, 1, raises),
  },
];

export const KEYS = new Map<string, Move["to"]>([
  ...BUTTONS.map(({ key, to }) => [key, to] as const),
  ["B", ({ steps, index }) => search(steps, index, -1, breaks)],
  ["E", ({ steps, index }) => search(steps, index, -1, raises)],
  ["Home", (from) => nearest(1)({ ...from, index: -1 })],
  ["End", (from) => nearest(-1)({ ...from, index: from.steps.length })],
]);

/** The step that the slider lands on: the one at `index`, or the nearest that is not folded. */
export function landing(from: Position, index: number): number {
  const after = nearest(1)({ ...from, index: index - 1 });
  return after ?? nearest(-1)({ ...from, index }) ?? index;
}

/** The step before this one in the same frame, which changes are marked against. */
export function previousInFrame({ steps, index, step }: Position): Step | undefined {
  const depth = step.callers.length;
  const before = steps[search(steps, index, -1, (other) => other.callers.length <= depth) ?? -1];
  return before?.code === step.code && before.callers === step.callers ? before : undefined;
}
