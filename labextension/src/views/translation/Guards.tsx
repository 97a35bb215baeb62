/** Each function's cache entries and calls, and how each guard answered a call. */
import { useMemo } from "preact/hooks";
import type { Attempt, FailedGuard, Graph, Guard, Lookup, Translation } from "../../run/records";
import { counted } from "../format";
import { groupBy, stretches } from "../grouping";
import { Condition, Frame, Place } from "../parts/Code";
import { moveFocus } from "../parts/keys";
import { Empty, Pane, Tag, type Tone, usePaged } from "../parts/Pane";
import { useSession } from "../session";

type Choice =
  | { readonly lookup: Lookup; readonly index: number; readonly graph?: undefined }
  | { readonly graph: Graph; readonly lookup?: undefined };

type Answer = "passed" | "failed" | "not reached" | "recorded";

interface Link {
  readonly index: number;
  readonly guard: Guard;
  readonly answer: Answer;
  readonly failure: FailedGuard | undefined;
}

const OUTCOMES: Record<Lookup["outcome"], Tone> = { first: "quiet", hit: "good", miss: "bad" };
const SIGNS: Record<Answer, [string, Tone]> = {
  passed: ["✓", "good"],
  failed: ["✗", "bad"],
  "not reached": ["–", "quiet"],
  recorded: ["•", "quiet"],
};
/** Beside a failure, a longer stretch of other guards is folded. */
const MOST_UNFOLDED = 5;

export function Guards({ run }: { run: Translation }) {
  const { selection } = useSession();
  const [graphs, choices] = useMemo(() => {
    const graphs = [...run.graphs, ...run.other_entries].sort((a, b) => a.id - b.id);
    const choices: Choice[] = [
      ...run.lookups.map((lookup, index) => ({ lookup, index })),
      ...graphs.map((graph) => ({ graph })),
    ];
    const byFunction = [...groupBy(choices, functionOf).values()].flat();
    return [new Map(graphs.map((graph) => [graph.id, graph])), byFunction];
  }, [run]);
  const chosen =
    choices.find((choice) => choice.lookup && choice.index === selection.lookup) ??
    choices.find((choice) => choice.graph?.id === selection.graph) ??
    choices.find((choice) => choice.lookup?.outcome === "miss") ??
    choices[0];
  if (!chosen) return <Empty>No cache entry was built or used in this run.</Empty>;
  return (
    <div class="sot-split sot-guards">
      <Choices choices={choices} chosen={chosen} />
      <Pane title="Guard chains" detail="An entry is reused only when all its guards pass.">
        {chosen.lookup ? (
          <Call key={chosen.index} lookup={chosen.lookup} graphs={graphs} />
        ) : (
          <Chain key={chosen.graph.id} graph={chosen.graph} rest="recorded" verdict="" />
        )}
      </Pane>
    </div>
  );
}

function functionOf(choice: Choice): string {
  return (choice.lookup ?? choice.graph).function;
}

function Choices({ choices, chosen }: { choices: Choice[]; chosen: Choice }) {
  const { select } = useSession();
  const [shown, more] = usePaged(choices, 100, choices.indexOf(chosen) + 2);
  const button = (choice: Choice) => {
    const { lookup, graph } = choice;
    const selection = lookup ? { lookup: choice.index } : { lookup: null, graph: graph.id };
    return (
      <button
        type="button"
        aria-current={choice === chosen}
        data-home={choice === chosen ? "guards" : undefined}
        tabIndex={choice === chosen ? 0 : -1}
        onClick={() => select(selection)}
      >
        <Tag tone={lookup ? OUTCOMES[lookup.outcome] : "info"}>{lookup?.outcome ?? "entry"}</Tag>
        {lookup
          ? counted(lookup.count, "call") + (lookup.graph === null ? "" : ` → #${lookup.graph}`)
          : `#${graph.id}, ${counted(graph.guards.length, "guard")}`}
        <span class="sot-muted">line {(lookup ?? graph).location.lineno}</span>
      </button>
    );
  };
  return (
    <Pane title="Calls and cache entries">
      <nav class="sot-choices" onKeyDown={moveFocus("ArrowUp", "ArrowDown")}>
        {[...groupBy(shown, functionOf)].map(([name, group]) => (
          <div key={name}>
            <code>{name}</code>
            {group.map(button)}
          </div>
        ))}
      </nav>
      {more}
    </Pane>
  );
}

function Call({ lookup, graphs }: { lookup: Lookup; graphs: Map<number, Graph> }) {
  const served = graphs.get(lookup.graph ?? Number.NaN);
  const hit = lookup.outcome === "hit";
  return (
    <>
      {lookup.attempts.map((attempt) => (
        <Chain
          key={attempt.graph}
          graph={graphs.get(attempt.graph)}
          attempt={attempt}
          rest="passed"
          verdict={`was tried: ${counted(attempt.failed.length, "guard")} failed`}
        />
      ))}
      {served ? (
        <Chain
          graph={served}
          rest={hit ? "passed" : "recorded"}
          verdict={hit ? "was reused: every guard passed" : "was recorded for this call"}
        />
      ) : (
        <Empty>No cache entry was observed for this call.</Empty>
      )}
    </>
  );
}

interface ChainProps {
  readonly graph: Graph | undefined;
  readonly attempt?: Attempt;
  /** The answer of the guards that the attempt does not name. */
  readonly rest: Answer;
  readonly verdict: string;
}

function Chain({ graph, attempt, rest, verdict }: ChainProps) {
  const links = linksOf(graph?.guards ?? [], attempt, rest);
  const folded = (stretch: Link[]) => attempt && stretch.length > MOST_UNFOLDED;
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
                .map(([answer, group]) => `${group.length} ${answer}`)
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
