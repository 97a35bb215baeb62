import type { Numerics } from "../../run/records";
import { counted } from "../format";
import type { Contents, Tab } from "../parts/Tabs";
import { Summary } from "./Summary";
import { Comparison, Hits, Operators } from "./Tables";

export function numericsContents(run: Numerics, cut: boolean): Contents {
  const sections: (Tab & { size: number; noun: string })[] = [
    {
      id: "operators",
      title: "Operators",
      body: <Operators counts={run.operators} />,
      size: run.operators.length,
      noun: "operator",
    },
    {
      id: "checker",
      title: "Checker",
      body: <Hits hits={run.hits} />,
      size: run.hits.length,
      noun: "checker hit",
    },
    {
      id: "comparison",
      title: "Comparison",
      body: <Comparison run={run} />,
      size: run.comparison.length,
      noun: "compared tensor",
    },
  ];
  const measured = sections.filter(({ size }) => size > 0);
  return {
    // What is left of a run that was cut down is not worth counting.
    counts: cut ? [] : measured.map(({ size, noun }) => counted(size, noun)),
    tabs: [{ id: "summary", title: "Summary", body: <Summary run={run} cut={cut} /> }, ...measured],
  };
}
