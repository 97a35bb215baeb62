/** The verdict of a comparison, and what a fingerprint holds. */
import type { ComparisonRecord, FingerprintRecord, Location } from "../../run/records";
import { Frame, Message } from "../parts/Code";
import { Footnotes, Verdict } from "../parts/Verdict";

const VERDICTS = {
  part: { tag: "runs part", tone: "bad" },
  agree: { tag: "runs agree", tone: "good" },
  undecided: { tag: "undecided", tone: "warn" },
} as const;

export function ComparisonSummary({ run }: { run: ComparisonRecord }) {
  const { first, runs } = run;
  const opens = { label: "Compare", selection: { view: "compare", pair: null } };
  return (
    <>
      <Verdict {...VERDICTS[run.verdict]} opens={run.pair_count ? opens : undefined}>
        <p>
          <strong>{run.message}</strong>
        </p>
        {first && (
          <div class="sot-sides">
            <Side name={runs[0].name} origin={first.other_origin} inside={first.other_inside} />
            <Side name={runs[1].name} origin={first.origin} inside={first.inside} />
          </div>
        )}
        {first?.explanation && (
          <p>
            <Message text={first.explanation} />
          </p>
        )}
      </Verdict>
      <Footnotes notes={run.notes} />
    </>
  );
}

function Side(props: { name: string; origin: Location | null; inside: Location | null }) {
  return (
    <>
      <span class="sot-muted">{props.name}</span>
      <div>
        <Frame at={props.origin} culprit />
        {props.inside && <Frame at={props.inside} culprit />}
      </div>
    </>
  );
}

export function FingerprintSummary({ run }: { run: FingerprintRecord }) {
  const opens = { label: "Tensors", selection: { view: "tensors" } };
  return (
    <>
      <Verdict tag={run.log ? "log" : "fingerprint"} tone="info" opens={opens}>
        <p>
          To find where another run parts from this one, give both to{" "}
          <code>sot_notebook.compare</code>.
        </p>
      </Verdict>
      <Footnotes notes={run.notes} error={run.error} />
    </>
  );
}
