/** The plain building blocks of a view. */
import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { classes, whole } from "../format";

export type Tone = "bad" | "warn" | "good" | "info" | "quiet";

interface Children {
  readonly children: ComponentChildren;
}

export function Pane(props: Children & { title: string; detail?: string; class?: string }) {
  return (
    <section class={classes("sot-pane", props.class)} aria-label={props.title}>
      <header>
        {props.title} <span>{props.detail}</span>
      </header>
      <div class="sot-pane-body">{props.children}</div>
    </section>
  );
}

export function Tag({ tone, children }: Children & { tone: Tone }) {
  return <span class={`sot-tag sot-${tone}`}>{children}</span>;
}

export function Empty({ children }: Children) {
  return <p class="sot-empty">{children}</p>;
}

export function NotObserved() {
  return <span class="sot-unobserved">not observed</span>;
}

export function Toggle(props: Children & { on: boolean; onChange: (on: boolean) => void }) {
  return (
    <label class="sot-toggle">
      <input type="checkbox" checked={props.on} onChange={() => props.onChange(!props.on)} />
      {props.children}
    </label>
  );
}

/** The first items of a long list, at least `needed` of them, and a button that adds more. */
export function usePaged<Item>(items: readonly Item[], size = 100, needed = 0) {
  const [asked, setAsked] = useState(size);
  const count = Math.max(asked, needed);
  const more = items.length > count && (
    <button type="button" class="sot-link sot-more" onClick={() => setAsked(count * 2)}>
      Show more ({whole(items.length - count)} left)
    </button>
  );
  return [items.slice(0, count), more] as const;
}
