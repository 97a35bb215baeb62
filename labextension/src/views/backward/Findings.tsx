/** The verdicts of a diagnosis, root cause first. */
import type { Diagnosis, Finding, Location, Timeline } from "../../run/records";
import { counted, figure, listed, whole } from "../format";
import { Frame, Message, Stack } from "../parts/Code";
import { type Tone, usePaged } from "../parts/Pane";
import { Footnotes, Verdict } from "../parts/Verdict";

const KINDS: Record<Finding["kind"], [string, Tone]> = {
  raises: ["raises", "bad"],
  nonfinite: ["NaN or Inf", "bad"],
  nograd: ["no gradient", "warn"],
};
const MOST_NAMES = 5;
const GAPS = ", but part of the run was not observed";

export function Findings({ run }: { run: Diagnosis }) {
  const [findings, more] = usePaged(run.findings, 12);
  const explained = run.findings.some(({ kind }) => kind === "raises");
  return (
    <>
      {findings.map((finding) => verdictOf(finding, run.pass_count))}
      {more}
      {!findings.length && run.pass_count > 0 && (
        <Verdict
          tag="no finding"
          tone={run.has_gaps || run.error || !run.looked_for.length ? "quiet" : "good"}
          opens={{ label: "Gradients", selection: { view: "gradients" } }}
        >
          <p>{ruledOut(run)}</p>
          {run.timeline && <p class="sot-muted">{course(run.timeline)}</p>}
        </Verdict>
      )}
      {!findings.length && !run.pass_count && (
        <Verdict tag="no pass" tone="quiet">
          No backward pass was seen{run.has_gaps && GAPS}.
        </Verdict>
      )}
      <Footnotes notes={run.notes} error={explained ? null : run.error} />
    </>
  );
}

/** What a run with no finding shows, and no more. */
function ruledOut({ has_gaps, looked_for, pass_count }: Diagnosis) {
  const passes = counted(pass_count, "backward pass", "backward passes");
  if (has_gaps) return `No finding in ${passes}${GAPS}.`;
  return `No ${listed(looked_for, "or") || "finding"} in ${passes}.`;
}

function course({ loss, gradient_norm }: Timeline) {
  const curve = (name: string, values: readonly (number | null)[]) => {
    const seen = values.filter((value) => value !== null);
    const ends = [...seen.slice(0, 1), ...seen.slice(1).slice(-1)];
    return seen.length ? `${name} ${ends.map(figure).join(" → ")}.` : "";
  };
  return `${curve("Loss", loss)} ${curve("Gradient norm", gradient_norm)}`;
}

function verdictOf(finding: Finding, passes: number) {
  const { kind, origin, stack, layer, reached, pass_number: pass, node_id: node } = finding;
  const [tag, tone] = KINDS[kind];
  const opens = { label: "Node", selection: { view: "backward", pass, node } };
  const more = reached.length - MOST_NAMES;
  const names =
    reached.slice(0, MOST_NAMES).join(", ") + (more > 0 ? ` and ${whole(more)} more` : "");
  const summary = finding.reached_summary;
  const lead = kind === "nograd" ? "No gradient reached" : "It reached";
  const details = [
    layer && `Layer: ${layer}.`,
    pass !== null && passes > 1 && `First in backward pass ${whole(pass)}.`,
    names && (summary ? `${lead} ${summary}.` : `${lead}: ${names}.`),
  ];
  return (
    <Verdict tag={tag} tone={tone} opens={node === null ? undefined : opens}>
      <p>
        <strong>
          <Message text={finding.message} />
        </strong>
      </p>
      {stack.length > 0 && <Stack frames={stack} />}
      {!(origin && stack.includes(origin)) && <Frame at={origin} culprit />}
      <Related words="Overwritten at" at={finding.write} />
      <Related words="Freed at" at={finding.freed} />
      <p class="sot-muted">{details.filter(Boolean).join(" ")}</p>
      {finding.hint && (
        <p class="sot-hint">
          <Message text={finding.hint} />
        </p>
      )}
    </Verdict>
  );
}

function Related({ words, at }: { words: string; at: Location | null }) {
  return (
    at && (
      <>
        <p class="sot-muted">{words}</p>
        <Frame at={at} culprit />
      </>
    )
  );
}
