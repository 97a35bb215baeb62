/** The JupyterLab extension: cell outputs, the sidebar, and their commands. */
import {
  ILayoutRestorer,
  type JupyterFrontEnd,
  type JupyterFrontEndPlugin,
} from "@jupyterlab/application";
import { ICommandPalette } from "@jupyterlab/apputils";
import { INotebookTracker, type NotebookPanel } from "@jupyterlab/notebook";
import { IRenderMimeRegistry } from "@jupyterlab/rendermime";
import { answerWidgets } from "../bridge";
import { reveal } from "./links";
import { savedIn } from "./notebook";
import { outputFactory } from "./output";
import { idOf } from "./runs";
import { Sidebar } from "./sidebar";

// The lower rank wins, and ipywidgets has -10. In a notebook we go first, to stand in for a
// widget whose kernel is gone.
const BEFORE_WIDGETS = -20;
const AFTER_WIDGETS = 0;

const outputs: JupyterFrontEndPlugin<void> = {
  id: "sot-notebook:outputs",
  description: "Draws sot_notebook runs in cell outputs.",
  autoStart: true,
  requires: [IRenderMimeRegistry],
  activate(app: JupyterFrontEnd, rendermime: IRenderMimeRegistry) {
    rendermime.addFactory(outputFactory(null), AFTER_WIDGETS);
    app.docRegistry.addWidgetExtension("Notebook", {
      createNew(panel: NotebookPanel) {
        panel.content.rendermime.addFactory(outputFactory(panel), BEFORE_WIDGETS);
      },
    });
  },
};

const widgetLinks: JupyterFrontEndPlugin<void> = {
  id: "sot-notebook:widget-links",
  description: "Shows the lines that sot_notebook widgets link to.",
  autoStart: true,
  requires: [INotebookTracker],
  activate(_: JupyterFrontEnd, notebooks: INotebookTracker) {
    answerWidgets((source, target) => {
      // An output can also be shown in a tab of its own.
      const panel = notebooks.find(({ node }) => node.contains(source)) ?? notebooks.currentWidget;
      if (panel) reveal(panel, target);
    });
  },
};

const sidebar: JupyterFrontEndPlugin<void> = {
  id: "sot-notebook:sidebar",
  description: "Lists the active notebook's sot_notebook runs.",
  autoStart: true,
  requires: [INotebookTracker],
  optional: [ICommandPalette, ILayoutRestorer],
  activate(
    app: JupyterFrontEnd,
    notebooks: INotebookTracker,
    palette: ICommandPalette | null,
    restorer: ILayoutRestorer | null,
  ) {
    const widget = new Sidebar(notebooks);
    app.shell.add(widget, "right", { rank: 900 });
    restorer?.add(widget, widget.id);

    const add = (name: string, label: string, execute: () => void, isEnabled = () => true) => {
      const command = `sot-notebook:${name}`;
      app.commands.addCommand(command, { label, execute, isEnabled });
      palette?.addItem({ command, category: "sot_notebook" });
    };
    const open = (id?: string) => {
      if (notebooks.currentWidget) widget.pick(notebooks.currentWidget, id);
      app.shell.activateById(widget.id);
    };
    const cellRun = () =>
      (notebooks.activeCell ? savedIn(notebooks.activeCell) : []).map(idOf).at(-1);
    add("show-runs", "Show the Newest Run in the Sidebar", () => open());
    add(
      "show-cell-run",
      "Show This Cell's Run in the Sidebar",
      () => open(cellRun()),
      () => cellRun() !== undefined,
    );
    for (const magic of ["sot", "backward_debug"]) {
      add(
        `toggle-${magic}`,
        `Toggle %%${magic} on This Cell`,
        () => toggleMagic(notebooks, magic),
        () => notebooks.activeCell?.model.type === "code",
      );
    }
  },
};

/** Ours goes under other cell magics: above `%%time`, it would see only the call of that magic. */
function toggleMagic(notebooks: INotebookTracker, magic: string) {
  const cell = notebooks.activeCell?.model.sharedModel;
  if (!cell) return;
  const magics = cell.getSource().match(/^\s*(%%.*(\n|$))+/)?.[0] ?? "";
  const found = magics.match(new RegExp(`^%%${magic}\\b.*\\n?`, "m"));
  if (found?.index !== undefined) {
    cell.updateSource(found.index, found.index + found[0].length, "");
  } else {
    const newline = magics && !magics.endsWith("\n") ? "\n" : "";
    cell.updateSource(magics.length, magics.length, `${newline}%%${magic}\n`);
  }
}

export default [outputs, widgetLinks, sidebar];
