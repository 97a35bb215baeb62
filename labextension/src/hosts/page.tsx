/** The self-contained HTML page that `to_html` writes. */
import { render } from "preact";
import type { Parcel } from "../run/parcel";
import { RunView } from "../views/RunView";

const parcels: Parcel[] = JSON.parse(document.getElementById("parcels")?.textContent ?? "[]");
const host = {};

render(
  parcels.map((parcel) => <RunView key={parcel.key} parcel={parcel} host={host} />),
  document.querySelector("main") ?? document.body,
);
