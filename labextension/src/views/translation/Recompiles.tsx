/** The verdict on recompiles. widgets/text/translation.py words it the same way. */
import type { FailedGuard, Recompile, Translation } from "../../run/records";
import { counted, placeName, whole } from "../format";
import { groupBy } from "../grouping";
import { Frame } from "../parts/Code";
import { type Opens, Verdict } from "../parts/Verdict";

type Group = readonly [Recompile, ...Recompile[]];

const MOST_CHANGES = 4;

export function causeOf({ location, failed }: Recompile): string {
  return JSON.stringify([placeName(location), failed.map((guard) => guard.subject)]);
}

/** The recompiles of one place that the same things caused. */
export function Recompiles({ run, group }: { run: Translation; group: Group }) {
  const [first] = group;
  const changes = [...groupBy(first.failed.entries(), ([, guard]) => changeOf(guard)).values()];
  const hidden = changes.slice(MOST_CHANGES).flat().length;
  // The line that read the changed value says more than the first line of the function.
  const read = first.failed.find((guard) => guard.location)?.location;
  return (
    <Verdict tag="recompile" tone="info" opens={opensGuards(run, first)}>
      <Frame at={read ?? first.location} culprit={Boolean(read)} />
      {changes.slice(0, MOST_CHANGES).map(([[index, guard], ...alike]) => (
        <p key={index}>
          <code>{guard.subject}</code> was <code class="sot-value">{guard.expected}</code>,{" "}
          <Later values={group.map(({ failed }) => failed[index]?.actual)} />
          {alike.length > 0 && (
            <span class="sot-muted"> (and {whole(alike.length)} more like it)</span>
          )}
        </p>
      ))}
      {hidden > 0 && <p class="sot-muted">and {counted(hidden, "more guard")}</p>}
      {!first.failed.length && <p class="sot-unobserved">The failed guard was not observed.</p>}
      {group.length > 1 && <p class="sot-muted">{whole(group.length)} times</p>}
    </Verdict>
  );
}

/** `model.eval()` changes `.training` in every layer, which is one thing to know. */
function changeOf({ subject, expected, actual }: FailedGuard): string {
  return JSON.stringify([subject.split(".").at(-1), expected, actual]);
}

function Later({ values }: { values: readonly (string | undefined)[] }) {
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
