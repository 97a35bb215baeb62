import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { useSession } from "../session";
import { moveFocus } from "./keys";

export interface Tab {
  /** The value of `RunWidget.view`. */
  readonly id: string;
  readonly title: string;
  readonly body: ComponentChildren;
}

/** What one kind of run shows: the figures in its header, and its tabs, the summary first. */
export interface Contents {
  readonly counts: readonly string[];
  readonly tabs: readonly [Tab, ...Tab[]];
}

export function Tabs({ tabs, absent }: { tabs: Contents["tabs"]; absent: string | undefined }) {
  const { selection, select } = useSession();
  const open = tabs.find((tab) => tab.id === selection.view) ?? tabs[0];
  const panel = useRef<HTMLDivElement>(null);
  const cameFromInside = useRef(false);

  // The button that opened another tab is gone with its own, and focus must not be lost with it,
  // even for a frame: the next key would go to the notebook.
  cameFromInside.current = panel.current?.matches(":focus-within") ?? false;
  useLayoutEffect(() => {
    const target = panel.current?.querySelector<HTMLElement>(`[data-home="${open.id}"]`);
    if (cameFromInside.current) (target ?? panel.current)?.focus({ preventScroll: true });
  }, [open.id]);

  return (
    <>
      <div class="sot-tabs" role="tablist" onKeyDown={moveFocus("ArrowLeft", "ArrowRight")}>
        {tabs.map((tab) => (
          <button
            key={tab.id}
            type="button"
            role="tab"
            aria-selected={tab === open}
            tabIndex={tab === open ? 0 : -1}
            onClick={() => select({ view: tab.id })}
          >
            {tab.title}
          </button>
        ))}
      </div>
      <div class="sot-panel" role="tabpanel" aria-label={open.title} tabIndex={-1} ref={panel}>
        {(!absent || open === tabs[0]) && open.body}
        {absent && <p class="sot-note">{absent}</p>}
      </div>
    </>
  );
}
