/** The verdict on recompiles. widgets/text/translation.py words it the same way. */
import type { FailedGuard, Recompile, Translation } from "../../run/records";
import { counted, duration, placeName, whole } from "../format";
import { groupBy } from "../grouping";
import { Frame } from "../parts/Code";
import { type Opens, Verdict } from "../parts/Verdict";

type Group = readonly [Recompile, ...Recompile[]];

const MOST_CHANGES = 4;

const OUTLOOKS = new Map([
  [true, "This keeps coming back."],
  [false, "Warm-up only."],
]);

/** Costliest first. Each group starts with the recompile that shows its cause best. */
export function byCause(recompiles: readonly Recompile[]): Group[] {
  const groups = groupBy(recompiles, (each) => each.cause ?? failureOf(each));
  return [...groups.values()]
    .map((group): Group => {
      const shown = recompiles[group[0].cause ?? -1] ?? group[0];
      return [shown, ...group.filter((each) => each !== shown)];
    })
    .sort((a, b) => secondsOf(b) - secondsOf(a));
}

/** What stands for the cause in a run that has none, such as one from release 0.1.0. */
function failureOf({ location, failed }: Recompile): string {
  return JSON.stringify([placeName(location), failed.map((guard) => guard.subject)]);
}

function secondsOf(group: Group): number {
  return group.reduce((sum, each) => sum + (each.seconds ?? 0), 0);
}

/** The recompiles that one thing caused, in one function and in those that it reached next. */
export function Recompiles({ run, group }: { run: Translation; group: Group }) {
  const [first] = group;
  const own = group.filter((each) => each.location === first.location);
  const failures = own.flatMap((each) => each.failed);
  const changes = [...groupBy(first.failed, changeOf).values()];
  const hidden = changes.slice(MOST_CHANGES).flat().length;
  // The line that read the changed value says more than the first line of the function.
  const read = first.failed.find((guard) => guard.location)?.location;
  const followed = group.length - own.length;
  const facts = [
    own.length > 1 && `${whole(own.length)} times.`,
    first.recurs !== null && OUTLOOKS.get(first.recurs),
    followed > 0 && `${counted(followed, "more recompile")} followed from it.`,
    first.seconds !== null && `Compile time: ${duration(secondsOf(group))}.`,
  ].filter(Boolean);
  return (
    <Verdict tag="recompile" tone={first.recurs ? "warn" : "info"} opens={opensGuards(run, first)}>
      {first.called_from && <Frame at={first.called_from} culprit />}
      <Frame at={read ?? first.location} culprit={Boolean(read) && !first.called_from} />
      {changes.slice(0, MOST_CHANGES).map(([guard, ...alike], index) => (
        <p key={index}>
          <code>{guard.subject}</code> was <code class="sot-value">{guard.expected}</code>,{" "}
          <Later
            values={failures.filter((it) => it.subject === guard.subject).map((it) => it.actual)}
          />
          {alike.length > 0 && (
            <span class="sot-muted"> (and {whole(alike.length)} more like it)</span>
          )}
        </p>
      ))}
      {hidden > 0 && <p class="sot-muted">and {counted(hidden, "more guard")}</p>}
      {!first.failed.length && <p class="sot-unobserved">The failed guard was not observed.</p>}
      {facts.length > 0 && <p class="sot-muted">{facts.join(" ")}</p>}
      {first.hint && <p class="sot-hint">{first.hint}</p>}
    </Verdict>
  );
}

/** `model.eval()` changes `.training` in every layer, which is one thing to know. */
function changeOf({ subject, expected, actual }: FailedGuard): string {
  return JSON.stringify([subject.split(".").at(-1), expected, actual]);
}

function Later({ values }: { values: readonly string[] }) {
  const changed = values.filter((value, index) => value !== values[index - 1]);
  return (
    <>
      {changed.length > 1 && (
        <>
          then <code class="sot-value">{changed[0]}</code>, {changed.length > 2 && "…, "}
        </>
      )}
      now <code class="sot-value">{changed.at(-1)}</code>
    </>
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
