/** The verdicts of a diagnosis, root cause first. */
import { useMemo } from "preact/hooks";
import type { Diagnosis, Finding, Location, Timeline } from "../../run/records";
import { counted, figure, listed, whole } from "../format";
import { Frame, Message, Stack } from "../parts/Code";
import { type Tone, usePaged } from "../parts/Pane";
import { Footnotes, Verdict } from "../parts/Verdict";

export const KINDS: Record<Finding["kind"], [string, Tone]> = {
  raises: ["raises", "bad"],
  nonfinite: ["NaN or Inf", "bad"],
  nograd: ["no gradient", "warn"],
  "no-gradient": ["no gradient", "warn"],
  "zero-gradient": ["zero gradient", "warn"],
  "not-updated": ["not updated", "warn"],
  "not-cleared": ["not cleared", "warn"],
  diverging: ["diverging", "warn"],
  vanishing: ["vanishing", "warn"],
  "loss-input": ["loss input", "warn"],
  broadcast: ["broadcast", "warn"],
  mode: ["mode", "warn"],
  "ranks-differ": ["ranks differ", "warn"],
};
const MOST_NAMES = 5;
const GAPS = ", but part of the run was not observed";

/** Findings and then warnings, but a divergence comes before the overflow that ends it. */
export function verdictsOf({ findings, warnings }: Diagnosis): Finding[] {
  const leads = ({ kind, pass_number: onset }: Finding) =>
    kind === "diverging" &&
    findings.some((it) => it.kind !== "nograd" && (it.pass_number ?? Infinity) >= (onset ?? 0));
  return [...warnings.filter(leads), ...findings, ...warnings.filter((it) => !leads(it))];
}

export function Findings({ run }: { run: Diagnosis }) {
  const [findings, more] = usePaged(
    useMemo(() => verdictsOf(run), [run]),
    12,
  );
  const explained = run.findings.some(({ kind }) => kind === "raises");
  return (
    <>
      {findings.map((finding) =>
        run.warnings.includes(finding) ? warningOf(finding) : verdictOf(finding, run.pass_count),
      )}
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
function ruledOut({ has_gaps, looked_for, pass_count, step_count }: Diagnosis) {
  const passes = counted(pass_count, "backward pass", "backward passes");
  if (has_gaps) return `No finding in ${passes}${GAPS}.`;
  const span =
    looked_for.includes("training fault") && step_count ? counted(step_count, "step") : passes;
  return `No ${listed(looked_for, "or") || "finding"} in ${span}.`;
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

/** Its message names the parameters, the layer and the step. */
function warningOf(warning: Finding) {
  const { kind, origin, stack, hint, pass_number: pass, node_id: node } = warning;
  const [tag, tone] = KINDS[kind];
  const opens =
    node !== null
      ? { label: "Node", selection: { view: "backward", pass, node } }
      : pass !== null
        ? { label: "Timeline", selection: { view: "timeline", pass } }
        : warning.reached.length > 0
          ? { label: "Gradients", selection: { view: "gradients" } }
          : undefined;
  return (
    <Verdict tag={tag} tone={tone} opens={opens}>
      <p>
        <strong>
          <Message text={warning.message} />
        </strong>
      </p>
      {stack.length > 0 && <Stack frames={stack} />}
      {!(origin && stack.includes(origin)) && <Frame at={origin} culprit />}
      {hint && (
        <p class="sot-hint">
          <Message text={hint} />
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
