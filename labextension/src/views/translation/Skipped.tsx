/** Says what ran between two steps and has no steps of its own. */
import type { Step } from "../../run/records";
import { counted } from "../format";
import { Tag } from "../parts/Pane";

/** Whether anything is missing just before the step at `index`. */
export function followsGap(steps: readonly Step[], index: number): boolean {
  return gapBetween(steps, index - 1, index).length > 0;
}

/** `from` is the step that the user came from, so a move over a gap cannot miss it. */
export function Skipped({ steps, from, to }: { steps: readonly Step[]; from: number; to: number }) {
  const gaps = gapBetween(steps, Math.min(from, to), Math.max(from, to));
  return (
    <>
      {gaps.map((gap) => (
        <p key={gap}>
          <Tag tone="warn">skipped</Tag> {from < to ? "Before" : "After"} this step, {gap}.
        </p>
      ))}
    </>
  );
}

function gapBetween(steps: readonly Step[], first: number, last: number): string[] {
  const passed = steps.slice(first + 1, last + 1);
  const sum = (field: "cached_turns" | "cached_graphs") =>
    passed.reduce((total, step) => total + step[field], 0);
  const [turns, graphs] = [sum("cached_turns"), sum("cached_graphs")];
  const dropped = (steps[last]?.number ?? 0) - (steps[first]?.number ?? -1) - passed.length;
  const cached = turns ? `${counted(turns, "turn")} of a loop` : counted(graphs, "graph");
  return [
    turns + graphs > 0 && `${cached} ran from the cache, which makes no steps`,
    dropped > 0 && `${counted(dropped, "step")} went past the limit (max_steps) and unrecorded`,
  ].filter((gap) => gap !== false);
}
