/** The verdicts of a translation, each on a line of the user's source. */
import type { Raised, Recompile, Stop, Translation } from "../../run/records";
import { counted, placeName, whole } from "../format";
import { groupBy } from "../grouping";
import { Frame } from "../parts/Code";
import { type Tone, usePaged } from "../parts/Pane";
import { Footnotes, type Opens, Verdict } from "../parts/Verdict";
import { indexOfStep } from "./moves";

const MOST_CHANGES = 4;

export function Summary({ run, cut }: { run: Translation; cut: boolean }) {
  const stops = (tag: string, tone: Tone, found: readonly Stop[]) =>
    found.map((stop, index) => (
      <StopVerdict key={`${tag}${index}`} run={run} stop={stop} tag={tag} tone={tone} />
    ));
  const toFix = (stop: Stop) => !stop.expected;
  const expected = [...run.breaks, ...run.fallbacks].filter((stop) => stop.expected);
  const [verdicts, more] = usePaged(
    [
      ...stops("break", "warn", run.breaks.filter(toFix)),
      ...stops("fallback", "bad", run.fallbacks.filter(toFix)),
      ...[...groupBy(run.recompiles, causeOf)].map(([cause, group]) => (
        <Recompiles key={cause} run={run} group={group} />
      )),
    ],
    12,
  );
  return (
    <>
      {verdicts}
      {more}
      {!verdicts.length && !run.error && !cut && <Clean run={run} />}
      <Exceptions run={run} />
      {expected.length > 0 && (
        <details class="sot-expected">
          <summary>{counted(expected.length, "expected break")}: nothing to fix</summary>
          {stops("expected", "quiet", expected)}
        </details>
      )}
      <Footnotes notes={run.notes} error={run.error} />
    </>
  );
}

function Clean({ run }: { run: Translation }) {
  if (!run.graphs.length) {
    return (
      <Verdict tag="no graph" tone="quiet">
        No tensor op was captured.
      </Verdict>
    );
  }
  const opens = { label: "Graph", selection: { view: "graph" } };
  return (
    <Verdict tag="compiled" tone="good" opens={opens}>
      No break to fix, no fallback and no recompile.
    </Verdict>
  );
}

function opensStep(run: Translation, number: number | null): Opens | undefined {
  const step = indexOfStep(run.steps, number);
  return step === undefined ? undefined : { label: "Step", selection: { view: "steps", step } };
}

function StopVerdict(props: { run: Translation; stop: Stop; tag: string; tone: Tone }) {
  const { location, reason, hint, layer, count, step } = props.stop;
  const details = [layer, count > 1 && `${whole(count)} times`].filter(Boolean).join(" · ");
  return (
    <Verdict tag={props.tag} tone={props.tone} opens={opensStep(props.run, step)}>
      <Frame at={location} culprit />
      <p>
        {reason} {details && <span class="sot-muted">{details}</span>}
      </p>
      {hint && <p class="sot-hint">{hint}</p>}
    </Verdict>
  );
}

function causeOf({ location, failed }: Recompile): string {
  return JSON.stringify([placeName(location), failed.map((guard) => guard.subject)]);
}

/** The recompiles of one place that the same things caused. */
function Recompiles({ run, group }: { run: Translation; group: [Recompile, ...Recompile[]] }) {
  const [first] = group;
  const last = group.at(-1) ?? first;
  const hidden = first.failed.length - MOST_CHANGES;
  // The line that read the changed value says more than the first line of the function.
  const read = first.failed.find((guard) => guard.location)?.location;
  return (
    <Verdict tag="recompile" tone="info" opens={opensGuards(run, first)}>
      <Frame at={read ?? first.location} culprit={Boolean(read)} />
      {first.failed.slice(0, MOST_CHANGES).map(({ expression, subject, expected, actual }, i) => (
        <p key={expression}>
          <code>{subject}</code> was <code class="sot-value">{expected}</code>,{" "}
          {group.length > 1 && (
            <>
              then <code class="sot-value">{actual}</code>, {group.length > 2 && "…, "}
            </>
          )}
          now <code class="sot-value">{last.failed[i]?.actual}</code>
        </p>
      ))}
      {hidden > 0 && <p class="sot-muted">and {counted(hidden, "more guard")}</p>}
      {!first.failed.length && <p class="sot-unobserved">The failed guard was not observed.</p>}
      {group.length > 1 && <p class="sot-muted">{whole(group.length)} times</p>}
    </Verdict>
  );
}

function opensGuards(run: Translation, { failed, graph }: Recompile): Opens | undefined {
  const found = run.lookups.findIndex(({ attempts }) =>
    attempts.some(
      (attempt) =>
        attempt.graph === graph && attempt.failed.some(([, guard]) => failed.includes(guard)),
    ),
  );
  const lookup = found < 0 ? null : found;
  if (lookup === null && graph === null) return undefined;
  return { label: "Guards", selection: { view: "guards", lookup, graph } };
}

function Exceptions({ run }: { run: Translation }) {
  const [exceptions, more] = usePaged(run.exceptions, 6);
  const fate = ({ text, caught }: Raised) => {
    if (caught) return " was caught at";
    return text === run.error ? " ended the run." : ": no recorded step caught it.";
  };
  return (
    <>
      {exceptions.map((raised) => (
        <Verdict
          key={raised.step}
          tag="exception"
          tone={raised.caught ? "quiet" : "bad"}
          opens={opensStep(run, raised.step)}
        >
          <Frame at={raised.location} culprit />
          <p>
            <code>{raised.text}</code>
            {fate(raised)}
          </p>
          {raised.caught && <Frame at={raised.caught} />}
        </Verdict>
      ))}
      {more}
    </>
  );
}
