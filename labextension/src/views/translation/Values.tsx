/** The value stack and the locals, with what the last instruction changed marked. */
import type { Step, Value } from "../../run/records";
import { Pairs } from "../parts/Pairs";
import { Empty, NotObserved, Pane, usePaged } from "../parts/Pane";

interface Entry {
  readonly name: string;
  readonly value: Value;
  readonly changed: boolean;
}

type Held<Field extends "stack" | "locals"> = Record<Field, Step[Field]> & {
  readonly before: Step[Field] | undefined;
};

export function ValueStack({ stack, before }: Held<"stack">) {
  const entries = stack?.map((value, index) => ({
    name: index === stack.length - 1 ? "top" : String(stack.length - index),
    value,
    changed: Boolean(before && before[index] !== value),
  }));
  return <Values title="Value stack" class="sot-value-stack" entries={entries?.reverse()} />;
}

export function Locals({ locals, before }: Held<"locals">) {
  const unchanged = new Set(before ?? locals);
  const entries = locals?.map((local) => ({ ...local, changed: !unchanged.has(local) }));
  return <Values title="Locals" class="sot-locals" entries={entries} />;
}

function Values(props: { title: string; class: string; entries: Entry[] | undefined }) {
  const [entries, more] = usePaged(props.entries ?? []);
  return (
    <Pane title={props.title} class={props.class}>
      {props.entries ? !entries.length && <Empty>Empty</Empty> : <NotObserved />}
      <Pairs pairs={entries.map((entry) => ({ ...entry, value: described(entry) }))} />
      {more}
    </Pane>
  );
}

function described({ name, value: { text, origin } }: Entry) {
  return (
    <>
      {text}
      {origin && origin !== name && origin !== text && (
        <span class="sot-muted" title="Where this value came from">{` ← ${origin}`}</span>
      )}
    </>
  );
}
