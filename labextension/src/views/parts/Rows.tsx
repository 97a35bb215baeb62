import { type ComponentChildren, Fragment } from "preact";
import { useState } from "preact/hooks";
import { CHARACTER, useKeptInView } from "./scrolling";

const ROW_HEIGHT = 19;
const DRAWN = 80;
const ABOVE = 20;

interface Props<Item> {
  readonly items: readonly Item[];
  /** The row to keep in sight. */
  readonly current: number;
  /** The column of that row to keep in sight. */
  readonly column?: number;
  readonly children: (item: Item, index: number) => ComponentChildren;
}

/** A scrolling list of one-line rows, of which only those near the viewport are drawn. */
export function Rows<Item>({ items, current, column, children }: Props<Item>) {
  const [top, setTop] = useState(0);
  // With the gutter and a few letters, and a row of context on either side.
  const box = {
    x: (column ?? 0) * CHARACTER,
    y: (current - 1) * ROW_HEIGHT,
    width: 16 * CHARACTER,
    height: 3 * ROW_HEIGHT,
  };
  const ref = useKeptInView(box);
  const first = Math.max(Math.min(top - ABOVE, items.length - DRAWN), 0);
  const style = {
    "--row": `${ROW_HEIGHT}px`,
    height: `${items.length * ROW_HEIGHT}px`,
    paddingTop: `${first * ROW_HEIGHT}px`,
  };
  return (
    <div
      class="sot-rows"
      ref={ref}
      onScroll={(event) => setTop(Math.floor(event.currentTarget.scrollTop / ROW_HEIGHT))}
    >
      <div style={style}>
        {items.slice(first, first + DRAWN).map((item, offset) => (
          <Fragment key={first + offset}>{children(item, first + offset)}</Fragment>
        ))}
      </div>
    </div>
  );
}
