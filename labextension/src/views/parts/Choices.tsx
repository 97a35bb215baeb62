import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { moveFocus } from "./keys";

interface Props {
  readonly label: string;
  /** Changes when another button becomes the one with `aria-current`. */
  readonly current: unknown;
  readonly children: ComponentChildren;
}

/** A scrolling column of buttons, which the arrow keys press. The current one is kept in sight. */
export function Choices({ label, current, children }: Props) {
  const ref = useRef<HTMLElement>(null);
  useLayoutEffect(() => {
    const list = ref.current;
    const button = current ? list?.querySelector<HTMLElement>("[aria-current=true]") : null;
    if (!list || !button) return;
    const { offsetTop: top, offsetHeight: height } = button;
    list.scrollTop = Math.min(Math.max(list.scrollTop, top + 2 * height - list.clientHeight), top);
  }, [current]);
  return (
    <nav
      class="sot-choices"
      aria-label={label}
      ref={ref}
      onKeyDown={moveFocus("ArrowUp", "ArrowDown")}
    >
      {children}
    </nav>
  );
}
