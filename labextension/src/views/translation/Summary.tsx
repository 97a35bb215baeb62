/** The verdicts of a translation, each on a line of the user's source. */
import type { Raised, Stop, Translation } from "../../run/records";
import { counted, whole } from "../format";
import { Frame, Message } from "../parts/Code";
import { type Tone, usePaged } from "../parts/Pane";
import { Footnotes, type Opens, Verdict } from "../parts/Verdict";
import { indexOfStep } from "./moves";
import { byCause, Recompiles } from "./Recompiles";

/** An exception's text is cut short at another length in a step than in the run's error. */
const COMPARED_LETTERS = 70;
const FIRST_EXCEPTIONS = 6;

export function Summary({ run, cut }: { run: Translation; cut: boolean }) {
  const stops = (tag: string, tone: Tone, found: readonly Stop[]) =>
    found.map((stop, index) => (
      <StopVerdict key={`${tag}${index}`} run={run} stop={stop} tag={tag} tone={tone} />
    ));
  const explained = run.exceptions.slice(0, FIRST_EXCEPTIONS).some((each) => isFinal(each, run));
  const toFix = (stop: Stop) => !stop.expected;
  const expected = [...run.breaks, ...run.fallbacks].filter((stop) => stop.expected);
  const [verdicts, more] = usePaged(
    [
      ...stops("break", "warn", run.breaks.filter(toFix)),
      ...stops("fallback", "bad", run.fallbacks.filter(toFix)),
      ...byCause(run.recompiles).map((group, index) => (
        <Recompiles key={index} run={run} group={group} />
      )),
    ],
    12,
  );
  return (
    <>
      {verdicts}
      {more}
      {!verdicts.length && !run.error && !cut && <Clean run={run} />}
      <Exceptions run={run} found={run.exceptions} />
      {run.folded_exceptions.length > 0 && (
        <details class="sot-expected">
          <summary>
            {counted(run.folded_exceptions.length, "exception")} that a library or a builtin caught
          </summary>
          <Exceptions run={run} found={run.folded_exceptions} />
        </details>
      )}
      {expected.length > 0 && (
        <details class="sot-expected">
          <summary>{counted(expected.length, "expected break")}: nothing to fix</summary>
          {stops("expected", "quiet", expected)}
        </details>
      )}
      <Footnotes notes={run.notes} error={explained ? null : run.error} />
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
  const { location, reason, hint, layer, count, step, called_from: caller } = props.stop;
  const details = [layer, count > 1 && `${whole(count)} times`].filter(Boolean).join(" · ");
  return (
    <Verdict tag={props.tag} tone={props.tone} opens={opensStep(props.run, step)}>
      {caller && <Frame at={caller} culprit />}
      <Frame at={location} culprit={!caller} />
      <p>
        <Message text={reason} /> {details && <span class="sot-muted">{details}</span>}
      </p>
      {hint && (
        <p class="sot-hint">
          <Message text={hint} />
        </p>
      )}
    </Verdict>
  );
}

function isFinal({ text, caught }: Raised, { error }: Translation): boolean {
  return !caught && text.slice(0, COMPARED_LETTERS) === error?.slice(0, COMPARED_LETTERS);
}

function Exceptions({ run, found }: { run: Translation; found: readonly Raised[] }) {
  const [exceptions, more] = usePaged(found, FIRST_EXCEPTIONS);
  const fate = (raised: Raised) => {
    if (raised.caught) return " was caught at";
    return isFinal(raised, run) ? " ended the run." : ": no recorded step caught it.";
  };
  return (
    <>
      {exceptions.map((raised, index) => (
        <Verdict
          key={index}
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
          {raised.count > 1 && <p class="sot-muted">{whole(raised.count)} times</p>}
        </Verdict>
      ))}
      {more}
    </>
  );
}
