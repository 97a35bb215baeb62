/** The timeline as text: a row for each step, with the figure of the picked layer. */
import type { Timeline } from "../../../run/records";
import { figure, whole } from "../../format";
import { usePaged } from "../../parts/Pane";

interface Props {
  readonly timeline: Timeline;
  readonly layer: string | undefined;
  readonly ofLayer: (step: number) => number | null | undefined;
  readonly marks: ReadonlyMap<number, string>;
}

export function StepTable({ timeline, layer, ofLayer, marks }: Props) {
  const [steps, more] = usePaged(timeline.steps, 200);
  const curves = [timeline.loss, timeline.gradient_norm, timeline.learning_rate];
  const headings = ["Step", "Loss", "Gradient norm", "Learning rate", ...(layer ? [layer] : [])];
  return (
    <div class="sot-scroll">
      <table class="sot-table">
        <thead>
          <tr>
            {headings.map((heading) => (
              <th key={heading} class="sot-number">
                {heading}
              </th>
            ))}
            <th>Verdict</th>
          </tr>
        </thead>
        <tbody>
          {steps.map((step, index) => (
            <tr key={step}>
              <td class="sot-number">{whole(step)}</td>
              {[...curves.map((it) => it[index]), ...(layer ? [ofLayer(step)] : [])].map((it) => (
                <td class="sot-number">{shown(it)}</td>
              ))}
              <td>{marks.get(step)}</td>
            </tr>
          ))}
        </tbody>
      </table>
      {more}
    </div>
  );
}

export function shown(value: number | null | undefined): string {
  return value === null || value === undefined ? "–" : figure(value);
}
