/** Steps through the recorded instructions, forwards and backwards. */
import type { ComponentChildren } from "preact";
import { useMemo, useRef, useState } from "preact/hooks";
import type { Event, Step, Translation } from "../../run/records";
import { whole } from "../format";
import { Stack } from "../parts/Code";
import { Empty, Pane, Tag, Toggle, type Tone } from "../parts/Pane";
import { useSession } from "../session";
import { ExceptionStack } from "./ExceptionStack";
import { Bytecode, Source } from "./Listings";
import {
  BUTTONS,
  breaks,
  KEYS,
  landing,
  type Position,
  previousInFrame,
  raises,
  search,
} from "./moves";
import { explain } from "./opcodes";
import { followsGap, Skipped } from "./Skipped";
import { Locals, ValueStack } from "./Values";

const EVENT_TONES: Record<Event["kind"], Tone> = {
  guard: "info",
  op: "good",
  effect: "quiet",
  break: "warn",
  fallback: "bad",
  raise: "bad",
};
const MARK_SLOTS = 200;
const CACHED = "No recording saw these graphs being made: %%sot --fresh translates them again.";
const CLEANUP = "Python's compiler added this step, to tidy up and pass the exception on.";
const EARLIER = "This run hit the cache. The step and its values are from the run that filled it.";

export function Stepper({ run }: { run: Translation }) {
  const { selection, select } = useSession();
  const [library, setLibrary] = useState(false);
  const { steps } = run;
  const index = Math.min(selection.step, steps.length - 1);
  const step = steps[index];
  const from = usePreviousIndex(index);
  if (!step) {
    return <Empty>No steps were observed in this run. {run.cache_hits > 0 && CACHED}</Empty>;
  }
  const position = { steps, index, step, library };
  const before = previousInFrame(position);
  const go = (to: number | undefined) => to !== undefined && select({ step: to });
  const goTo = (wanted: (step: Step) => boolean) =>
    go(search(steps, index, 1, wanted) ?? search(steps, -1, 1, wanted));

  const onKeyDown = (event: KeyboardEvent) => {
    const move = KEYS.get(event.key);
    if (!move || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    go(move(position));
  };

  return (
    // biome-ignore lint/a11y/useSemanticElements: a fieldset is for forms
    <div class="sot-stepper" role="group" data-home="steps" tabIndex={-1} onKeyDown={onKeyDown}>
      <Controls position={position} go={go} onLibrary={setLibrary} />
      <Instruction step={step}>
        <Skipped steps={steps} from={from} to={index} />
      </Instruction>
      <div class="sot-grid">
        <Source codes={run.codes} step={step} goTo={goTo} />
        <Bytecode code={run.codes[step.code]} step={step} goTo={goTo} />
        <ValueStack stack={step.stack} before={before?.stack} />
        <Locals locals={step.locals} before={before?.locals} />
        <ExceptionStack step={step} />
        <Pane title="Call stack" class="sot-calls">
          <Stack frames={[...step.callers, step.location]} />
        </Pane>
      </div>
    </div>
  );
}

/** The index before the latest move, or at first the one just before this. */
function usePreviousIndex(index: number): number {
  const move = useRef({ from: index - 1, to: index });
  if (move.current.to !== index) move.current = { from: move.current.to, to: index };
  return move.current.from;
}

interface ControlsProps {
  readonly position: Position;
  readonly go: (index: number | undefined) => void;
  readonly onLibrary: (on: boolean) => void;
}

function Controls({ position, go, onLibrary }: ControlsProps) {
  const { steps, index, library } = position;
  const marks = useMemo(() => <Marks steps={steps} />, [steps]);
  return (
    <div class="sot-toolbar">
      {BUTTONS.map(({ label, help, key, to }) => {
        const target = to(position);
        // Not `disabled`, which would take the focus and so the keys away.
        return (
          <button
            key={label}
            type="button"
            title={help}
            aria-keyshortcuts={key}
            aria-disabled={target === undefined}
            onClick={() => go(target)}
          >
            {label}
          </button>
        );
      })}
      <Toggle on={library} onChange={onLibrary}>
        Library code
      </Toggle>
      <div class="sot-slider">
        <input
          type="range"
          aria-label="Step"
          max={steps.length - 1}
          value={index}
          onInput={(event) => go(landing(position, event.currentTarget.valueAsNumber))}
        />
        {marks}
      </div>
      <output style={{ minWidth: `${2 * whole(steps.length).length + 4}ch` }}>
        {whole(index + 1)} of {whole(steps.length)}
      </output>
    </div>
  );
}

/** Where the breaks, exceptions and gaps lie along the slider. */
function Marks({ steps }: { steps: readonly Step[] }) {
  const slots = new Map<number, Tone>();
  steps.forEach((step, index) => {
    const slot = Math.round((index / Math.max(steps.length - 1, 1)) * MARK_SLOTS);
    if (raises(step)) slots.set(slot, "bad");
    else if (breaks(step) && !slots.has(slot)) slots.set(slot, "warn");
    else if (followsGap(steps, index) && !slots.has(slot)) slots.set(slot, "quiet");
  });
  return (
    <div class="sot-marks">
      {[...slots].map(([slot, tone]) => (
        <i key={slot} class={`sot-${tone}`} style={{ left: `${(100 * slot) / MARK_SLOTS}%` }} />
      ))}
    </div>
  );
}

function Instruction({ step, children }: { step: Step; children: ComponentChildren }) {
  return (
    <div class="sot-instruction" aria-live="polite">
      <p>
        <code>{step.opname}</code> {explain(step.opname)}
      </p>
      {children}
      {step.cleanup && (
        <p>
          <Tag tone="quiet">clean-up</Tag> {CLEANUP}
        </p>
      )}
      {step.events.map(({ kind, text }) => (
        <p key={kind + text}>
          <Tag tone={EVENT_TONES[kind]}>{kind}</Tag> <code>{text}</code>
        </p>
      ))}
      {step.earlier && (
        <p>
          <Tag tone="quiet">earlier run</Tag> {EARLIER}
        </p>
      )}
    </div>
  );
}
