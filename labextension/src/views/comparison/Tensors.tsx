/** The tensors of one fingerprint or log, to be searched. */
import { useMemo, useState } from "preact/hooks";
import type { Entry } from "../../run/records";
import { classes, counted, figure, placeName, tensorType } from "../format";
import { Frame, Stack } from "../parts/Code";
import { Empty, usePaged } from "../parts/Pane";

export function Tensors({ entries }: { entries: readonly Entry[] }) {
  const [query, setQuery] = useState("");
  const texts = useMemo(() => entries.map(searchable), [entries]);
  const found = useMemo(() => {
    const words = query.toLowerCase().split(/\s+/);
    return entries.filter((_, index) => words.every((word) => texts[index]?.includes(word)));
  }, [entries, texts, query]);
  const [shown, more] = usePaged(found);
  return (
    <>
      <div class="sot-toolbar">
        <input
          type="search"
          aria-label="Search the tensors"
          placeholder="Op, name, layer or line"
          value={query}
          onInput={(event) => setQuery(event.currentTarget.value)}
        />
        <span class="sot-muted">{counted(found.length, "tensor")}</span>
      </div>
      <div class="sot-scroll">
        {shown.map((entry, index) => (
          <Tensor key={index} entry={entry} />
        ))}
        {more}
        {!found.length && <Empty>No tensor matches.</Empty>}
      </div>
    </>
  );
}

function Tensor({ entry }: { entry: Entry }) {
  const { summary } = entry;
  const origin = originOf(entry);
  return (
    <article class="sot-tensor">
      <p>
        <span class="sot-muted">step {entry.step}</span>
        <code class={classes(summary.nonfinite > 0 && "sot-bad")}>
          <strong>{title(entry)}</strong> {summary.dtype && tensorType(summary)}
        </code>
        <span>{entry.layer}</span>
        {summary.nonfinite > 0 && <span class="sot-bad">{summary.nonfinite} NaN or Inf</span>}
        {summary.norm !== null && <span class="sot-muted">norm {figure(summary.norm)}</span>}
        <code class="sot-muted">{summary.checksum}</code>
      </p>
      {origin && <Frame at={origin} culprit />}
      {entry.stack.length > 1 && (
        <details>
          <summary>Stack</summary>
          <Stack frames={entry.stack} />
        </details>
      )}
    </article>
  );
}

function originOf({ stack }: Entry) {
  return stack.findLast((line) => !line.library);
}

function title({ kind, op, name }: Entry): string {
  return [
    ...new Set([kind === "result" ? "" : kind === "gradient" ? "gradient of" : kind, name || op]),
  ]
    .join(" ")
    .trim();
}

function searchable(entry: Entry): string {
  const { kind, op, name, layer, summary } = entry;
  const origin = originOf(entry);
  const where = origin ? `${placeName(origin)} ${origin.line}` : "";
  const bad = summary.nonfinite ? "NaN or Inf" : "";
  return [kind, op, name, layer, tensorType(summary), summary.checksum, bad, where]
    .join(" ")
    .toLowerCase();
}
