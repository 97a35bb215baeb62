/** Each parameter's gradient norm as a bar, on a logarithmic scale. */
import type { Diagnosis, ParameterGradient, Statistics } from "../../run/records";
import { figure, tensorType, whole } from "../format";
import { Empty, NotObserved, Tag, usePaged } from "../parts/Pane";
import { PassPicker, usePass } from "./passes";

const MOST_TICKS = 5;

export function Gradients({ run }: { run: Diagnosis }) {
  const pass = usePass(run);
  const [parameters, more] = usePaged(pass?.parameters ?? [], 200);
  if (!pass?.parameters.length) return <Empty>No parameter's gradient was observed.</Empty>;
  const { ticks, at } = scaleOf(pass.parameters);
  return (
    <>
      <div class="sot-toolbar">
        <PassPicker run={run} pass={pass} />
      </div>
      <div class="sot-scroll">
        <table class="sot-norms">
          <thead>
            <tr>
              <th>Parameter</th>
              <th>Norm</th>
              <th class="sot-axis" aria-label="Norm, on a logarithmic scale">
                {ticks.map((power) => (
                  <span key={power} style={{ left: at(power) }}>
                    {Math.abs(power) < 3 ? figure(10 ** power) : `1e${power}`}
                  </span>
                ))}
              </th>
            </tr>
          </thead>
          <tbody>
            {parameters.map(({ name, gradient }) => (
              <tr key={name}>
                <td title={gradient ? tensorType(gradient) : ""}>
                  <code>{name.split(/(?=\.)/).flatMap((part) => [part, <wbr />])}</code>
                </td>
                <td>{normOf(gradient)}</td>
                <td>
                  {isPositive(gradient?.norm) && (
                    <div
                      class={`sot-bar ${gradient.nans + gradient.infs ? "sot-bad" : "sot-info"}`}
                      style={{ width: at(Math.log10(gradient.norm)) }}
                    />
                  )}
                </td>
              </tr>
            ))}
          </tbody>
        </table>
        {more}
      </div>
    </>
  );
}

function normOf(gradient: Statistics | null) {
  if (!gradient) return <Tag tone="warn">no gradient</Tag>;
  const { nans, infs, norm } = gradient;
  const bad = [nans && `${whole(nans)} NaN`, infs && `${whole(infs)} Inf`].filter(Boolean);
  if (bad.length) return <Tag tone="bad">{bad.join(", ")}</Tag>;
  return norm === null ? <NotObserved /> : figure(norm);
}

function isPositive(norm: number | null | undefined): norm is number {
  return Boolean(norm) && Number.isFinite(norm);
}

/** Whole powers of ten that span the norms, and the position of a power along the axis. */
function scaleOf(parameters: readonly ParameterGradient[]) {
  const powers = parameters
    .map(({ gradient }) => gradient?.norm)
    .filter(isPositive)
    .map(Math.log10);
  // The smallest bar must have a length.
  const low = Math.floor(powers.reduce((a, b) => Math.min(a, b), Infinity) - 0.1);
  const span = Math.ceil(powers.reduce((a, b) => Math.max(a, b), -Infinity)) - low;
  const stride = Math.ceil(span / (MOST_TICKS - 1));
  const strides = Math.ceil(span / stride);
  return {
    ticks: powers.length ? Array.from({ length: strides + 1 }, (_, i) => low + i * stride) : [],
    at: (power: number) => `${(100 * (power - low)) / (strides * stride)}%`,
  };
}
