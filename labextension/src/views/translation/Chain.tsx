/** One cache entry's guards, in order, and how each answered a call. */
import type { Attempt, FailedGuard, Graph, Guard } from "../../run/records";
import { counted } from "../format";
import { groupBy, stretches } from "../grouping";
import { Condition, Frame, Place } from "../parts/Code";
import { Empty, type Tone, usePaged } from "../parts/Pane";

type Answer = "passed" | "failed" | "not reached" | "recorded";

interface Link {
  readonly index: number;
  readonly guard: Guard;
  readonly answer: Answer;
  readonly failure: FailedGuard | undefined;
}

const SIGNS: Record<Answer, [string, Tone]> = {
  passed: ["✓", "good"],
  failed: ["✗", "bad"],
  "not reached": ["–", "quiet"],
  recorded: ["•", "quiet"],
};
/** Beside a failure, a longer stretch of other guards is folded. */
const MOST_UNFOLDED = 5;

interface ChainProps {
  readonly graph: Graph | undefined;
  readonly attempt?: Attempt;
  /** The answer of the guards that the attempt does not name. */
  readonly rest: Answer;
  readonly verdict: string;
  /** Whether the call missed, so that only the failed guards matter. */
  readonly missed?: boolean;
}

export function Chain({ graph, attempt, rest, verdict, missed }: ChainProps) {
  const links = linksOf(graph?.guards ?? [], attempt, rest);
  const folded = (stretch: Link[]) => missed && stretch.length > MOST_UNFOLDED;
  return (
    <div class="sot-chain">
      <header>
        <strong>Entry #{graph?.id ?? attempt?.graph}</strong> {verdict}
        {graph && <Frame at={graph.location} />}
      </header>
      {!links.length && <Empty>It has no guards.</Empty>}
      {stretches(links, (link) => !link.failure).map((stretch) =>
        folded(stretch) ? (
          <details key={stretch[0].index}>
            <summary>
              {[...groupBy(stretch, (link) => link.answer)]
                .map(([answer, group]) => `${counted(group.length, "guard")} ${answer}`)
                .join(", ")}
            </summary>
            <Links links={stretch} />
          </details>
        ) : (
          <Links key={stretch[0].index} links={stretch} />
        ),
      )}
    </div>
  );
}

function linksOf(guards: readonly Guard[], attempt: Attempt | undefined, rest: Answer): Link[] {
  const failures = new Map(attempt?.failed);
  const unreached = new Set(attempt?.not_reached);
  // A failure is shown even where the producer could not list the entry's guards.
  const all = new Map<number, Guard>([...failures, ...guards.entries()]);
  return [...all]
    .sort(([a], [b]) => a - b)
    .map(([index, guard]) => {
      const failure = failures.get(index);
      const answer = failure ? "failed" : unreached.has(index) ? "not reached" : rest;
      return { index, guard, answer, failure };
    });
}

function Links({ links }: { links: Link[] }) {
  const [shown, more] = usePaged(links);
  return (
    <>
      {shown.map(({ index, guard, answer, failure }) => (
        <div key={index} class="sot-guard" data-answer={answer}>
          <span class={`sot-${SIGNS[answer][1]}`} role="img" aria-label={answer} title={answer}>
            {SIGNS[answer][0]}
          </span>
          <div>
            <Condition text={guard.expression} />
            {answer === "not reached" && <span class="sot-unobserved"> not reached</span>}
            {failure && (
              <p>
                <code>{failure.subject}</code>: expected{" "}
                <code class="sot-value">{failure.expected}</code>, actual{" "}
                <code class="sot-value">{failure.actual}</code>
              </p>
            )}
          </div>
          <Place at={guard.location} />
        </div>
      ))}
      {more}
    </>
  );
}
