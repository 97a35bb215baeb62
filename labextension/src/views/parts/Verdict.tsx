import type { ComponentChildren } from "preact";
import { classes } from "../format";
import { type Selection, useSession } from "../session";
import { Message } from "./Code";
import { Tag, type Tone } from "./Pane";

export interface Opens {
  readonly label: string;
  readonly selection: Partial<Selection>;
}

interface Props {
  readonly tag: string;
  readonly tone: Tone;
  readonly opens?: Opens | undefined;
  readonly children: ComponentChildren;
}

/** One entry of a summary. A click anywhere on it opens what is behind it. */
export function Verdict({ tag, tone, opens, children }: Props) {
  const { select } = useSession();
  const onClick = (event: MouseEvent) => {
    const control = (event.target as Element).closest("button, summary");
    if (opens && !control && getSelection()?.isCollapsed) select(opens.selection);
  };
  return (
    // biome-ignore lint/a11y/useKeyWithClickEvents: the button inside does the same by keyboard
    <article class={classes("sot-verdict", opens && "sot-opens")} onClick={onClick}>
      <Tag tone={tone}>{tag}</Tag>
      <div>{children}</div>
      {opens && (
        <button type="button" class="sot-link" onClick={() => select(opens.selection)}>
          {opens.label} →
        </button>
      )}
    </article>
  );
}

/** The end of a summary: what ended the run, and the limits that it met. */
export function Footnotes({ notes, error }: { notes: readonly string[]; error?: string | null }) {
  return (
    <>
      {error && (
        <Verdict tag="error" tone="bad">
          The run ended with <code>{error}</code>
        </Verdict>
      )}
      {notes.map((note) => (
        <Verdict key={note} tag="note" tone="quiet">
          <Message text={note} />
        </Verdict>
      ))}
    </>
  );
}
