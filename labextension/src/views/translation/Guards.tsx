/** Each function's cache entries and calls, beside the guard chains of the chosen one. */
import { useMemo } from "preact/hooks";
import type { Graph, Lookup, Translation } from "../../run/records";
import { counted } from "../format";
import { groupBy } from "../grouping";
import { Choices } from "../parts/Choices";
import { Empty, Pane, Tag, type Tone, usePaged } from "../parts/Pane";
import { useSession } from "../session";
import { Chain } from "./Chain";

type Choice =
  | { readonly lookup: Lookup; readonly index: number; readonly graph?: undefined }
  | { readonly graph: Graph; readonly lookup?: undefined };

const OUTCOMES: Record<Lookup["outcome"], Tone> = { first: "quiet", hit: "good", miss: "bad" };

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
      <CallsAndEntries choices={choices} chosen={chosen} />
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

function describe({ count, outcome, graph }: Lookup): string {
  const calls = counted(count, "call");
  return graph === null ? calls : `${calls} ${outcome === "hit" ? "reused" : "recorded"} #${graph}`;
}

function CallsAndEntries({ choices, chosen }: { choices: Choice[]; chosen: Choice }) {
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
        {lookup ? describe(lookup) : `#${graph.id}, ${counted(graph.guards.length, "guard")}`}
        <span class="sot-muted">line {(lookup ?? graph).location.lineno}</span>
      </button>
    );
  };
  return (
    <Pane title="Calls and cache entries">
      <Choices label="Calls and cache entries" current={chosen}>
        {[...groupBy(shown, functionOf)].map(([name, group]) => (
          <div key={name}>
            <code>{name}</code>
            {group.map(button)}
          </div>
        ))}
      </Choices>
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
          missed
          verdict={`was tried: ${counted(attempt.failed.length, "guard")} failed`}
        />
      ))}
      {served ? (
        <Chain
          graph={served}
          missed={lookup.attempts.length > 0}
          rest={hit ? "passed" : "recorded"}
          verdict={hit ? "was reused: every guard passed" : "was recorded for this call"}
        />
      ) : (
        <Empty>No cache entry was observed for this call.</Empty>
      )}
    </>
  );
}
