/** How far apart two runs are from op to op, over the two lines that the picked pair came from. */
import { useMemo } from "preact/hooks";
import type { ComparedRun, ComparisonRecord, Location, PairedTensor } from "../../run/records";
import { counted, share, sourceName } from "../format";
import { Frame, Place, Stack, Tokens } from "../parts/Code";
import { highlight } from "../parts/highlight";
import { Empty, Pane, Tag } from "../parts/Pane";
import { Rows } from "../parts/Rows";
import { useSession } from "../session";
import { Chart } from "./Chart";

export function Compare({ run }: { run: ComparisonRecord }) {
  const { selection, select } = useSession();
  const index = selection.pair ?? run.parts_at ?? 0;
  const pair = run.pairs[index];
  if (!pair) return <Empty>No tensor could be paired.</Empty>;
  const pick = (pair: number) => select({ pair });
  return (
    <div class="sot-compare">
      <Chart pairs={run.pairs} partsAt={run.parts_at} picked={index} onPick={pick} />
      <div class="sot-toolbar" role="status">
        {index === run.parts_at && <Tag tone="bad">runs part</Tag>}
        <span>
          Step {pair.step}, {pair.phase}
          {pair.layer && `, ${pair.layer}`}: <code>{subject(pair)}</code> {outcome(pair)}
        </span>
        {run.parts_at !== null && index !== run.parts_at && (
          <button type="button" class="sot-link" onClick={() => select({ pair: null })}>
            Back to where they part
          </button>
        )}
        {run.pairs.length < run.pair_count && (
          <span class="sot-muted">The largest of {counted(run.pair_count, "pair")} are drawn.</span>
        )}
      </div>
      <div class="sot-split">
        <Source run={run.runs[0]} at={pair.other_origin} stack={pair.other_stack} />
        <Source run={run.runs[1]} at={pair.origin} stack={pair.stack} />
      </div>
    </div>
  );
}

function subject({ op, other_op, name }: PairedTensor): string {
  return name || (other_op && other_op !== op ? `${other_op} / ${op}` : op);
}

function outcome({ differs, difference, allowance }: PairedTensor): string {
  if (difference === null) return differs ? "differs." : "agrees.";
  if (difference === 0 && !differs) return "is the same.";
  if (!Number.isFinite(difference)) return "has another shape, or NaN or Inf in one run.";
  const explained = allowance ? `; rounding explains ${share(allowance)}` : "";
  return `differs by ${share(difference)}${explained}.`;
}

interface SourceProps {
  readonly run: ComparedRun;
  readonly at: Location | null;
  readonly stack: readonly Location[];
}

function Source({ run, at, stack }: SourceProps) {
  const label = at && sourceName(at);
  const lines = useMemo(() => {
    const kept = run.source.filter((line) => line.label === label);
    // Line by line, since a gap in the excerpt may cut a string in two.
    return kept.map((line) => ({ ...line, tokens: highlight(line.text).flat() }));
  }, [run, label]);
  const current = lines.findIndex(
    ({ lineno, text }) => lineno === at?.lineno && text.trim() === at.line,
  );
  const indent = (lines[current]?.text.length ?? 0) - (at?.line.length ?? 0);
  const marked = at?.columns && ([at.columns[0] + indent, at.columns[1] + indent] as const);
  return (
    <Pane title={run.name} detail={run.environment}>
      {current < 0 ? (
        <footer>{stack.length ? <Stack frames={stack} /> : <Frame at={at} culprit />}</footer>
      ) : (
        <>
          <Rows items={lines} current={current} column={marked?.[0] ?? 0}>
            {({ lineno, tokens }, index) => (
              <div class="sot-row" aria-current={index === current}>
                <span class="sot-gutter">{lineno}</span>
                <Tokens line={tokens} marked={(index === current && marked) || null} />
              </div>
            )}
          </Rows>
          <footer>
            <Place at={at} />
          </footer>
        </>
      )}
    </Pane>
  );
}
