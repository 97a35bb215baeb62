import type { Translation } from "../../run/records";
import { counted } from "../format";
import type { Contents } from "../parts/Tabs";
import { Graphs } from "./Graphs";
import { Guards } from "./Guards";
import { Stepper } from "./Stepper";
import { Summary } from "./Summary";

export function translationContents(run: Translation, cut: boolean): Contents {
  const ops = run.graphs.reduce((sum, graph) => sum + graph.ops.length, 0);
  const graphs = `${counted(run.graphs.length, "graph")} (${counted(ops, "op")})`;
  const breaks = run.breaks.filter((stop) => !stop.expected).length;
  const fallbacks = run.fallbacks.filter((stop) => !stop.expected).length;
  const counts = [
    // A run that was cut down may have had graphs.
    run.graphs.length ? graphs : !cut && "no graph",
    breaks ? counted(breaks, "break") : !fallbacks && "no break to fix",
    fallbacks && counted(fallbacks, "fallback"),
    run.recompiles.length && counted(run.recompiles.length, "recompile"),
    run.cache_hits && counted(run.cache_hits, "cache hit"),
  ];
  return {
    counts: counts.filter((count) => typeof count === "string"),
    tabs: [
      { id: "summary", title: "Summary", body: <Summary run={run} cut={cut} /> },
      { id: "steps", title: "Steps", body: <Stepper run={run} /> },
      { id: "guards", title: "Guards", body: <Guards run={run} /> },
      { id: "graph", title: "Graph", body: <Graphs run={run} /> },
    ],
  };
}
