/** Where a low-precision run first goes wrong. */
import type { Checked, Numerics, OperatorCount } from "../../run/records";
import { counted, figure, whole } from "../format";
import { Frame } from "../parts/Code";
import { Empty } from "../parts/Pane";
import { Footnotes, Verdict } from "../parts/Verdict";
import { DTYPES } from "./Tables";

const opens = (view: string, label: string) => ({ label, selection: { view } });

export function Summary({ run, cut }: { run: Numerics; cut: boolean }) {
  const parting = run.comparison[run.parts_at ?? -1];
  const [hit] = run.hits;
  const compared = run.comparison.length > 0;
  return (
    <>
      {parting && (
        <Verdict tag="runs part" tone="bad" opens={opens("comparison", "Comparison")}>
          <Frame at={parting.low?.location ?? parting.reference?.location ?? null} culprit />
          <p>
            <strong>{parting.verdict}</strong>
          </p>
          <Figures checked={parting.reference} />
          <Figures checked={parting.low} />
        </Verdict>
      )}
      {compared && !parting && (
        <Verdict tag="runs agree" tone="good" opens={opens("comparison", "Comparison")}>
          The two runs agree on {counted(run.comparison.length, "tensor")}.
        </Verdict>
      )}
      {hit && (
        <Verdict tag="first hit" tone="bad" opens={opens("checker", "Checker")}>
          <Frame at={hit.location} culprit />
          <Figures checked={hit} />
        </Verdict>
      )}
      {run.operators.length > 0 && (
        <Verdict tag="operators" tone="info" opens={opens("operators", "Operators")}>
          Calls by dtype: {totals(run.operators)}.
        </Verdict>
      )}
      {!(compared || hit || run.operators.length || cut) && <Empty>Nothing was measured.</Empty>}
      <Footnotes notes={run.notes} />
    </>
  );
}

function totals(counts: readonly OperatorCount[]): string {
  return DTYPES.flatMap((dtype) => {
    const total = counts.reduce((sum, count) => sum + count[dtype], 0);
    return total ? `${whole(total)} ${dtype}` : [];
  }).join(", ");
}

function Figures({ checked }: { checked: Checked | null }) {
  if (!checked) return null;
  const { op, dtype, nans, infs, zeros, numel, minimum, maximum } = checked;
  return (
    <p>
      <code>{op}</code> in {dtype}: {whole(nans)} NaN, {whole(infs)} Inf and {whole(zeros)} zero of{" "}
      {whole(numel)}
      {!Number.isNaN(minimum) && `; min ${figure(minimum)}, max ${figure(maximum)}`}
    </p>
  );
}
