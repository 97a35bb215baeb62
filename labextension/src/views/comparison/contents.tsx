import type { ComparisonRecord, FingerprintRecord } from "../../run/records";
import { counted } from "../format";
import { Hits, Operators } from "../numerics/Tables";
import type { Contents, Tab } from "../parts/Tabs";
import { Compare } from "./Compare";
import { ComparisonSummary, FingerprintSummary } from "./Summaries";
import { Tensors } from "./Tensors";

export function comparisonContents(run: ComparisonRecord): Contents {
  const [first, second] = run.runs;
  return {
    counts: [`${first.name} and ${second.name}`, counted(run.pair_count, "paired tensor")],
    tabs: [
      { id: "summary", title: "Summary", body: <ComparisonSummary run={run} /> },
      { id: "compare", title: "Compare", body: <Compare run={run} /> },
    ],
  };
}

export function fingerprintContents(run: FingerprintRecord, cut: boolean): Contents {
  const { operators = [], hits = [] } = run.numerics ?? {};
  const measured: Tab[] = [];
  if (operators.length) {
    measured.push({ id: "operators", title: "Operators", body: <Operators counts={operators} /> });
  }
  if (hits.length) measured.push({ id: "checker", title: "Checker", body: <Hits hits={hits} /> });
  return {
    counts: [
      counted(run.step_count, "backward pass", "backward passes"),
      ...(cut ? [] : [counted(run.entries.length, "tensor")]),
    ],
    tabs: [
      { id: "summary", title: "Summary", body: <FingerprintSummary run={run} /> },
      { id: "tensors", title: "Tensors", body: <Tensors entries={run.entries} /> },
      ...measured,
    ],
  };
}
