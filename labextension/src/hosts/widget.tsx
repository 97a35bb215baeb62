/** The anywidget behind `RunWidget`, which shares its selection with Python. */
import type { AnyModel, Render } from "@anywidget/types";
import { render } from "preact";
import type { Parcel } from "../run/parcel";
import { RunView } from "../views/RunView";
import { type Host, type Selection, START } from "../views/session";
import { linksFrom } from "./bridge";

const SHARED = ["view", "step", "graph", "node"] as const;

type Traits = Pick<Selection, (typeof SHARED)[number]> & { _sot_parcel: Parcel };

function fetchFrom(model: AnyModel<Traits>): Host {
  return {
    fetch: (key) =>
      new Promise((resolve) => {
        const onAnswer = (answer: { parcel: Parcel | null }) => {
          model.off("msg:custom", onAnswer);
          resolve(answer.parcel);
        };
        model.on("msg:custom", onAnswer);
        model.send({ key });
      }),
  };
}

const renderWidget: Render<Traits> = ({ model, el }) => {
  const host = { ...fetchFrom(model), ...linksFrom(el) };
  el.classList.add("sot-widget");
  let selection = START;

  function draw() {
    const shared = Object.fromEntries(SHARED.map((name) => [name, model.get(name)]));
    selection = { ...selection, ...shared };
    const parcel = model.get("_sot_parcel");
    render(<RunView parcel={parcel} host={host} selection={selection} onSelect={select} />, el);
  }

  function select(change: Partial<Selection>) {
    const next = { ...selection, ...change };
    for (const name of SHARED) model.set(name, next[name]);
    model.save_changes();
    selection = next;
    draw();
  }

  for (const name of SHARED) model.on(`change:${name}`, draw);
  // A call that the user picked would hide the entry that Python asks for.
  model.on("change:graph", () => {
    selection = { ...selection, lookup: null };
    draw();
  });
  draw();
  return () => render(null, el);
};

export default { render: renderWidget };
