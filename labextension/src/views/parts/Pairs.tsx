import type { ComponentChildren } from "preact";
import { classes } from "../format";

interface Pair {
  readonly name: string;
  readonly value: ComponentChildren;
  readonly changed?: boolean;
}

/** Names beside values. Not a `dl`, which notebooks restyle in their outputs. */
export function Pairs({ pairs }: { pairs: readonly Pair[] }) {
  return (
    <div class="sot-pairs">
      {pairs.map(({ name, value, changed }) => (
        <div key={name} class={classes(changed && "sot-changed")}>
          <span class="sot-muted">{name}</span> <span>{value}</span>
        </div>
      ))}
    </div>
  );
}
