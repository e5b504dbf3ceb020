// Joins a panel's plain HTML to Python, and does the little that only a page can: keys, clipboard, downloads.

const SHORTCUTS = { z: ".wb-undo", Z: ".wb-redo", y: ".wb-redo", Enter: ".wb-run" };
const TYPED = "input[type=text], input[type=number], textarea";
const TO_A_NODE = ["reveal", "select", "show"]; // the actions that select a node in the graph

function reportTheme(model) {
  const dark = document.body.dataset.jpThemeLight === "false";
  if (dark === model.get("dark")) return;
  model.set("dark", dark);
  model.save_changes();
}

function pressKey(event, panel) {
  const [isCommand, isTyping] = [event.ctrlKey || event.metaKey, event.target.matches(TYPED)];
  // JupyterLab would take arrows and letters for the notebook. It may still save it.
  if (isCommand && event.key === "s") delete panel.dataset.lmSuppressShortcuts;
  else panel.dataset.lmSuppressShortcuts = "true";
  // A field reports Enter before its text, so Python would act on the old text.
  if (isTyping && event.key === "Enter" && (isCommand || event.target.matches("input"))) {
    event.target.dispatchEvent(new Event("change", { bubbles: true }));
  }
  const key = event.shiftKey && event.key === "z" ? "Z" : event.key;
  const button = isCommand && (!isTyping || key === "Enter") && SHORTCUTS[key] && panel.querySelector(SHORTCUTS[key]);
  if (!button) return;
  event.preventDefault();
  event.stopPropagation();
  if (!event.repeat || button.matches(".wb-repeats")) button.click();
}

/** The first click may have put another button under the pointer. Only steps, such as Undo, count twice. */
function ignoreSecondClick(event) {
  if (event.detail < 2 || !event.target.closest("button:not(.wb-repeats), label, summary, input[type=checkbox]")) return;
  event.preventDefault();
  event.stopPropagation();
}

/** The user has asked for nothing here, so it is no error if the kernel has gone. */
function notify(model, action) {
  try {
    model.send({ call: [action] });
  } catch {}
}

function showGraph(panel) {
  const graph = panel.closest(".wb-workbench")?.querySelector(".wb-graph");
  graph?.scrollIntoView({ block: "nearest", behavior: matchMedia("(prefers-reduced-motion)").matches ? "instant" : "smooth" });
}

async function copy(button) {
  const code = button.parentElement.querySelector("pre");
  getSelection().selectAllChildren(code); // all that a page served over plain HTTP may do
  await navigator.clipboard?.writeText(code.textContent).then(() => (button.textContent = "Copied"), () => {});
}

function save(name, parts) {
  const link = Object.assign(document.createElement("a"), { download: name });
  link.href = URL.createObjectURL(new Blob(parts));
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

/** Keeps the list's current row in sight without moving the page. */
function revealCurrent(panel) {
  const list = panel.querySelector(":scope > .wb-scroll");
  const current = list?.querySelector("[aria-current]");
  if (!current?.offsetParent || current.dataset.call === list.dataset.revealed) return;
  list.dataset.revealed = current.dataset.call;
  const [outer, inner] = [list.getBoundingClientRect(), current.getBoundingClientRect()];
  if (inner.top < outer.top || inner.bottom > outer.bottom) list.scrollTop += inner.top - outer.top - outer.height / 3;
}

/** An answer that the user has asked for, and that comes below the window's edge. */
function revealAnswer(panel) {
  const answer = panel.querySelector(":scope > * > div > [data-reveal]");
  if (!answer?.offsetParent) return;
  delete answer.dataset.reveal;
  if (panel.closest(".wb-workbench")?.matches(":focus-within")) answer.scrollIntoView({ block: "nearest" });
}

/** ipywidgets gives a checkbox its own label for a tooltip, and a slider's handle no name. */
function explainControls(panel) {
  for (const help of panel.querySelectorAll(".wb-help")) {
    help.parentElement.querySelectorAll("label, label *, select").forEach((part) => (part.title = help.textContent));
  }
  for (const handle of panel.querySelectorAll(".noUi-handle")) {
    handle.ariaLabel = handle.closest(".widget-slider").querySelector(".widget-label").textContent;
  }
}

function wire(model, panel, signal) {
  const own = (event) => event.target.closest?.(".wb-panel") === panel;
  let focused = null; // Python replaces the HTML whole, and with it the element that has the focus
  let download = null; // only the page that asked takes it

  panel.tabIndex = -1; // a click on plain text keeps the focus here, and so the shortcuts
  panel.dataset.lmSuppressShortcuts = "true";
  panel.addEventListener("keydown", (event) => pressKey(event, panel), { signal, capture: true });
  panel.addEventListener("click", ignoreSecondClick, { signal, capture: true });
  document.addEventListener("focusin", (event) => (focused = own(event) ? event.target : null), { signal });
  document.addEventListener("pointerdown", (event) => panel.contains(event.target) || (focused = null), { signal });
  panel.addEventListener("change", (event) => {
    const { call } = event.target.dataset;
    if (call && own(event)) model.send({ call: [...JSON.parse(call), event.target.value] });
  }, { signal });
  if (panel.matches(".wb-workbench")) {
    notify(model, "shown");
    panel.addEventListener("pointerenter", () => notify(model, "look"), { signal });
  }
  panel.addEventListener("click", (event) => {
    const button = own(event) && event.target.closest("button");
    if (!button) return;
    const call = button.dataset.call && JSON.parse(button.dataset.call);
    if (call) model.send({ call });
    if (call && TO_A_NODE.includes(call[0]) && !panel.matches(".wb-stale")) showGraph(panel);
    if (button.matches(".wb-copy")) copy(button);
    if (button.matches(".wb-download")) download = [];
    if (button.matches(".wb-expand")) document.fullscreenElement ? document.exitFullscreen() : panel.requestFullscreen();
  }, { signal });
  model.on("msg:custom", ({ part, name }, buffers) => {
    if (part === 0 && download) download = [];
    download?.push(...buffers);
    if (name && download) save(name, download);
    if (name) download = null;
  }, signal);

  const keepFocus = () => {
    if (!focused || (focused.offsetParent && !focused.disabled)) return;
    if (![document.body, focused].includes(document.activeElement)) return;
    const { call } = focused.dataset;
    const twin = call && [...panel.querySelectorAll("[data-call]")].find((one) => one.dataset.call === call);
    const home = panel.closest(".wb-workbench") ?? panel;
    (twin?.offsetParent ? twin : home).focus({ preventScroll: true });
  };
  // A button that is hidden or disabled loses the focus too.
  panel.addEventListener("focusout", () => setTimeout(keepFocus), { signal });
  const changes = new MutationObserver(() => {
    keepFocus();
    revealAnswer(panel);
    revealCurrent(panel);
    explainControls(panel);
  });
  explainControls(panel);
  changes.observe(panel, { childList: true, subtree: true });
  const shown = new ResizeObserver(() => revealCurrent(panel));
  shown.observe(panel);
  signal.addEventListener("abort", () => [changes, shown].forEach((observer) => observer.disconnect()));
}

async function render({ model: script, el }) {
  el.classList.add("wb-hidden");
  const model = await script.widget_manager.get_model(script.get("channel"));
  const life = new AbortController();
  const attach = () => {
    if (el.parentElement) wire(model, el.parentElement, life.signal);
    else if (!life.signal.aborted) setTimeout(attach, 20); // a view is rendered before its box takes it in
  };
  attach();

  reportTheme(model);
  const theme = new MutationObserver(() => reportTheme(model));
  theme.observe(document.body, { attributeFilter: ["data-jp-theme-light"] });
  return () => {
    life.abort();
    model.off(null, null, life.signal);
    theme.disconnect();
  };
}

export default { render };
