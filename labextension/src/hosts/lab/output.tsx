/** Draws a cell output from what is saved in it, so it needs no kernel. */
import type { NotebookPanel } from "@jupyterlab/notebook";
import type { IRenderMime } from "@jupyterlab/rendermime";
import { Panel, Widget } from "@lumino/widgets";
import { render } from "preact";
import { MIME_TYPE, type Parcel, parcelsIn } from "../../run/parcel";
import { RunView } from "../../views/RunView";
import { hostOf } from "./notebook";

const WIDGET_TYPE = "application/vnd.jupyter.widget-view+json";

/** `panel` is null outside a notebook, as in a console. */
export function outputFactory(panel: NotebookPanel | null): IRenderMime.IRendererFactory {
  // Safe in an untrusted notebook: a run is data, and is only ever drawn as text.
  return { safe: true, mimeTypes: [MIME_TYPE], createRenderer: () => new Output(panel) };
}

class Output extends Panel implements IRenderMime.IRenderer {
  constructor(private readonly panel: NotebookPanel | null) {
    super();
  }

  async renderModel(model: IRenderMime.IMimeModel): Promise<void> {
    const text = [model.data["text/plain"] ?? ""].flat().join("");
    const saved = new SavedRuns(parcelsIn(model.metadata), text, this.panel);
    this.replaceWith(saved);
    // Not awaited: a busy or absent kernel must not hold the saved run back.
    this.liveWidget(model)
      .then((live) => (saved.isDisposed ? live?.dispose() : live && this.replaceWith(live)))
      .catch((error) => console.warn("sot_notebook shows the saved run, not its widget:", error));
  }

  /** The output's `RunWidget` or layout, if it has one and the kernel still does. */
  private async liveWidget(model: IRenderMime.IMimeModel): Promise<Widget | undefined> {
    const id = (model.data[WIDGET_TYPE] as { model_id: string } | undefined)?.model_id;
    const rendermime = this.panel?.content.rendermime;
    if (!id || !model.trusted || !rendermime?.getFactory(WIDGET_TYPE)) return undefined;
    await this.panel?.sessionContext.ready;
    const kernel = this.panel?.sessionContext.session?.kernel;
    if (!kernel?.hasComm(id)) {
      const reply = await kernel?.requestCommInfo({ target_name: "jupyter.widget" });
      if (reply?.content.status !== "ok" || !(id in reply.content.comms)) return undefined;
    }
    const live = rendermime.createRenderer(WIDGET_TYPE);
    await live.renderModel(model);
    return live;
  }

  private replaceWith(widget: Widget) {
    this.widgets[0]?.dispose();
    this.addWidget(widget);
  }
}

class SavedRuns extends Widget {
  constructor(parcels: Parcel[], text: string, panel: NotebookPanel | null) {
    super();
    const host = panel ? hostOf(panel) : {};
    const views = parcels.map((parcel) => <RunView parcel={parcel} host={host} text={text} />);
    // A tool that cleans notebooks may have removed the output's metadata.
    render(views.length ? views : <pre>{text}</pre>, this.node);
  }

  override dispose() {
    render(null, this.node);
    super.dispose();
  }
}
