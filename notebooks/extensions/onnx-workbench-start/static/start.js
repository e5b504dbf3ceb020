// A JupyterLab extension that only `workbench lab` loads. It runs the workbench's cell, so that the widget
// shows at once. Of the notebook it runs nothing but a cell whose source is exactly the one shipped.

(() => {
  const NAME = "onnx-workbench-start";
  const start = JSON.parse(document.getElementById("jupyter-config-data").textContent).workbenchStart;
  const seen = new WeakSet();

  async function run(app, panel) {
    if (panel?.context?.path !== start.path || !panel.sessionContext || seen.has(panel)) return;
    seen.add(panel);
    await Promise.all([panel.context.ready, panel.sessionContext.ready, panel.revealed]);
    const kernel = panel.sessionContext.session?.kernel;
    const index = panel.content.widgets.findIndex(
      ({ model }) => model.type === "code" && model.sharedModel.getSource() === start.source,
    );
    if (!kernel || index < 0) return;
    const reply = await kernel.requestExecute({ code: "", silent: true }).done;
    if (reply.content.execution_count > 0) {
      // The page was reloaded. The kernel holds the user's work, so its widget is shown and not made anew.
      const { outputArea } = panel.content.widgets[index];
      outputArea.model.trusted = true;
      outputArea.future = kernel.requestExecute({ code: "globals().get('ui')", store_history: false });
    } else if (app.shell.currentWidget === panel) {
      app.shell.collapseLeft();
      panel.content.deselectAll();
      panel.content.activeCellIndex = index;
      await app.commands.execute("notebook:run-cell");
    }
  }

  async function activate(app) {
    document.body.dataset.workbenchLab = ""; // so the widget offers its link to the lessons
    document.addEventListener("click", ({ target }) => {
      const path = target.closest?.(".wb-status button[data-open]")?.dataset.open;
      if (path) app.commands.execute("docmanager:open", { path });
    });
    await app.restored;
    app.shell.currentChanged.connect(() => run(app, app.shell.currentWidget));
    await run(app, app.shell.currentWidget);
  }

  // The form in which JupyterLab expects a built extension: a container of modules.
  const plugin = { id: `${NAME}:plugin`, autoStart: true, activate: (app) => void activate(app) };
  window._JUPYTERLAB ??= {};
  window._JUPYTERLAB[NAME] = { init() {}, get: async () => () => ({ __esModule: true, default: plugin }) };
})();
