/** The verdicts of a diagnosis, root cause first. */
import type { Diagnosis, Finding, Location } from "../../run/records";
import { whole } from "../format";
import { Frame, Message, Stack } from "../parts/Code";
import { type Tone, usePaged } from "../parts/Pane";
import { Footnotes, Verdict } from "../parts/Verdict";

const KINDS: Record<Finding["kind"], [string, Tone]> = {
  raises: ["raises", "bad"],
  nonfinite: ["NaN or Inf", "bad"],
  nograd: ["no gradient", "warn"],
};
const MOST_NAMES = 5;

export function Findings({ run }: { run: Diagnosis }) {
  const [findings, more] = usePaged(run.findings, 12);
  const healthy = !run.error && !run.notes.length;
  const explained = run.findings.some(({ kind }) => kind === "raises");
  return (
    <>
      {findings.map((finding) => verdictOf(finding, run.pass_count))}
      {more}
      {!findings.length && run.pass_count > 0 && (
        <Verdict
          tag={healthy ? "healthy" : "no finding"}
          tone={healthy ? "good" : "quiet"}
          opens={{ label: "Gradients", selection: { view: "gradients" } }}
        >
          {healthy ? "Nothing wrong was found." : "Nothing was found in what could be observed."}
        </Verdict>
      )}
      {!findings.length && !run.pass_count && (
        <Verdict tag="no pass" tone="quiet">
          No backward pass was seen.
        </Verdict>
      )}
      <Footnotes notes={run.notes} error={explained ? null : run.error} />
    </>
  );
}

function verdictOf(finding: Finding, passes: number) {
  const { kind, origin, stack, layer, reached, pass_number: pass, node_id: node } = finding;
  const [tag, tone] = KINDS[kind];
  const opens = { label: "Node", selection: { view: "backward", pass, node } };
  const more = reached.length - MOST_NAMES;
  const names =
    reached.slice(0, MOST_NAMES).join(", ") + (more > 0 ? ` and ${whole(more)} more` : "");
  const details = [
    layer && `Layer: ${layer}.`,
    pass !== null && passes > 1 && `First in backward pass ${whole(pass)}.`,
    names && `${kind === "nograd" ? "No gradient reached" : "It reached"}: ${names}.`,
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
