/** Highlighted Python, and the places that it comes from. */
import { useMemo } from "preact/hooks";
import type { Location } from "../../run/records";
import { classes, counted, listed, placeName } from "../format";
import { stretches } from "../grouping";
import { type Target, useSession } from "../session";
import { highlight, isPython, slice, type Token } from "./highlight";
import { NotObserved } from "./Pane";
import { Rows } from "./Rows";

const FRAMEWORKS = ["torch", "paddle"];

type Columns = Location["columns"];

export function Tokens({ line, marked }: { line: readonly Token[]; marked?: Columns }) {
  const spans = (tokens: readonly Token[]) =>
    tokens.map((token) => (
      <span key={token.start} class={token.style}>
        {token.text}
      </span>
    ));
  if (!marked) return <code>{spans(line)}</code>;
  return (
    <code>
      {spans(slice(line, 0, marked[0]))}
      <mark>{spans(slice(line, ...marked))}</mark>
      {spans(slice(line, marked[1]))}
    </code>
  );
}

function Snippet({ text, marked }: { text: string; marked?: Columns }) {
  const line = useMemo(() => highlight(text.replaceAll("\n", " ")).flat(), [text]);
  return <Tokens line={line} marked={marked ?? null} />;
}

/** A guard, which some producers give in words. */
export function Condition({ text }: { text: string }) {
  return useMemo(() => isPython(text), [text]) ? <Snippet text={text} /> : <code>{text}</code>;
}

export function Listing({ source }: { source: string }) {
  const lines = useMemo(() => highlight(source.trimEnd()), [source]);
  return (
    <Rows items={lines} current={0}>
      {(line, index) => (
        <div class="sot-row">
          <span class="sot-gutter">{index + 1}</span>
          <Tokens line={line} />
        </div>
      )}
    </Rows>
  );
}

/** `In [3] line 6`: a link to the cell, where the host can show it. */
export function Place({ at }: { at: Location | null }) {
  const { links } = useSession();
  if (!at) return <span class="sot-unobserved">line not observed</span>;
  const name = placeName(at);
  // A run that was loaded from a file names cells of another kernel, which have other text.
  const known = links?.[name];
  const link = known?.text === at.line ? known : { cell_id: null, text: at.line, occurrence: null };
  const target = at.cell === null ? undefined : { ...link, count: at.cell, lineno: at.lineno };
  return <LineLink name={name} target={target} />;
}

/** A sentence of a verdict, in which each `In [3] line 6` is a link. */
export function Message({ text }: { text: string }) {
  const { links } = useSession();
  const parts = text.split(/(In \[\d+\] line \d+)/).map((part, index) => {
    const link = index % 2 ? links?.[part] : undefined;
    if (!link) return part;
    const [count = 0, lineno = 0] = part.match(/\d+/g)?.map(Number) ?? [];
    return <LineLink key={index} name={part} target={{ ...link, count, lineno }} />;
  });
  return <>{parts}</>;
}

function LineLink({ name, target }: { name: string; target: Target | undefined }) {
  const { reveal } = useSession().host;
  if (!reveal || !target) return <span class="sot-place">{name}</span>;
  return (
    <button
      type="button"
      class="sot-place sot-link"
      title="Show this line in its cell"
      onClick={() => reveal(target)}
    >
      {name}
    </button>
  );
}

/** A place with its source line. `culprit` underlines the sub-expression. */
export function Frame({ at, culprit }: { at: Location | null; culprit?: boolean }) {
  return (
    <div class={classes("sot-frame", at?.library && "sot-library")}>
      <span>
        <Place at={at} />
        {at?.function && <span class="sot-muted"> in {at.function}</span>}
      </span>
      {at && <Snippet text={at.line} marked={culprit ? at.columns : null} />}
    </div>
  );
}

/** Frames, outermost first, with the library's folded. The user's innermost is underlined. */
export function Stack({ frames }: { frames: readonly Location[] }) {
  if (!frames.length) return <NotObserved />;
  const innermost = frames.findLastIndex((frame) => !frame.library);
  // A framework's own frames only pass a call on. Another library's line may be the one at fault.
  const atFault = frames.findLastIndex(({ package: name }) => name && !FRAMEWORKS.includes(name));
  const frame = ([index, at]: [number, Location]) => (
    <Frame key={index} at={at} culprit={index === innermost} />
  );
  return (
    <div class="sot-stack">
      {stretches([...frames.entries()], ([, at]) => at.library).map((stretch) =>
        stretch[0][1].library ? (
          <details key={stretch[0][0]}>
            <summary>{folded(stretch.map(([, at]) => at))}</summary>
            {stretch.map(frame)}
          </details>
        ) : (
          stretch.map(frame)
        ),
      )}
      {atFault > innermost && <Frame at={frames[atFault] ?? null} />}
    </div>
  );
}

function folded(frames: readonly Location[]) {
  const packages = [...new Set(frames.map((frame) => frame.package).filter(Boolean))];
  return `${counted(frames.length, "frame")} in ${listed(packages) || "libraries"}`;
}
