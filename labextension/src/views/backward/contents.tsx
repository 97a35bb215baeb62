import type { Diagnosis } from "../../run/records";
import { counted } from "../format";
import type { Contents } from "../parts/Tabs";
import { Backward } from "./Backward";
import { Findings } from "./Findings";
import { Gradients } from "./Gradients";
import { TimelineView } from "./timeline/Timeline";

export function diagnosisContents(run: Diagnosis): Contents {
  const counts = [
    run.findings.length ? counted(run.findings.length, "finding") : "no finding",
    ...(run.warnings.length ? [counted(run.warnings.length, "warning")] : []),
    counted(run.pass_count, "backward pass", "backward passes"),
  ];
  return {
    counts,
    tabs: [
      { id: "summary", title: "Summary", body: <Findings run={run} /> },
      { id: "backward", title: "Backward", body: <Backward run={run} /> },
      { id: "gradients", title: "Gradients", body: <Gradients run={run} /> },
      ...(run.timeline?.steps.length
        ? [
            {
              id: "timeline",
              title: "Timeline",
              body: <TimelineView run={run} timeline={run.timeline} />,
            },
          ]
        : []),
    ],
  };
}
