// Two frames side by side, each running Netron (see frame.js) on the graph that Python sends.

const SIDES = ["before", "after"];
const PALETTE = ["canvas", "card", "text", "muted", "line", "accent", "removed", "added", "changed", "declined"];

async function gunzip(bytes) {
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).arrayBuffer();
}

/** Netron's page, with its modules at blob addresses and a policy that lets it reach nothing else. */
function buildPage(files) {
  const address = (text, type) => URL.createObjectURL(new Blob([text], { type }));
  const imports = {};
  for (const [name, text] of Object.entries(files)) {
    if (name.endsWith(".js")) {
      // A blob has no folder for a relative import to start from.
      const bare = text.replace(/(from |import\()(['"])\.\//g, "$1$2netron/");
      imports[`netron/${name}`] = address(bare, "text/javascript");
    }
  }
  const page = new DOMParser().parseFromString(files["index.html"], "text/html");
  page.querySelectorAll("script, link, meta[http-equiv]").forEach((element) => element.remove());
  const add = (tag, attributes, text = "") => {
    const element = page.head.appendChild(page.createElement(tag));
    Object.entries(attributes).forEach(([key, value]) => element.setAttribute(key, value));
    element.textContent = text;
  };
  const nonce = crypto.getRandomValues(new Uint32Array(4)).join("");
  const policy = `default-src 'none'; script-src blob: 'nonce-${nonce}'; style-src 'unsafe-inline'`;
  add("meta", { "http-equiv": "Content-Security-Policy", content: policy });
  add("style", {}, files["grapher.css"] + files["frame.css"]);
  add("script", { type: "importmap", nonce }, JSON.stringify({ imports }));
  add("script", { type: "module", src: imports["netron/frame.js"] });
  return {
    html: `<!DOCTYPE html>${page.documentElement.outerHTML}`,
    operators: files["onnx-metadata.json"],
    dagre: imports["netron/dagre.js"],
    layouts: new Map(),
  };
}

function netron(model) {
  const key = Symbol.for(`onnx-workbench.netron.${model.get("bundle").byteLength}`);
  window[key] ??= gunzip(model.get("bundle")).then((json) => buildPage(JSON.parse(new TextDecoder().decode(json))));
  return window[key];
}

function theme(el) {
  const style = getComputedStyle(el);
  const colours = PALETTE.map((name) => [`--wb-${name}`, style.getPropertyValue(`--wb-${name}`)]);
  return { dark: style.colorScheme === "dark", colours };
}

function createPane(side, model, shared, el) {
  const section = el.appendChild(document.createElement("section"));
  section.className = "wb-pane";
  section.dataset.side = side;
  section.innerHTML = "<header><b></b><span></span><div></div></header><iframe></iframe><p></p>";
  const [title, detail, legend, frame, notice] = section.querySelectorAll("b, span, div, iframe, p");
  frame.title = `The graph ${side} the passes`;
  let viewer = null;

  function update() {
    const scene = model.get("scene")[side];
    title.textContent = scene?.title ?? "";
    detail.textContent = scene?.detail ?? "";
    legend.innerHTML = scene?.legend ?? "";
    notice.textContent = scene?.notice ?? "";
    section.dataset.empty = !scene?.digest;
    if (viewer && scene?.digest) {
      const graph = model.get(side);
      viewer.show(scene, () => gunzip(graph));
    }
  }

  // A frame starts afresh whenever the notebook moves its cell, so this may run many times.
  frame.addEventListener("load", async () => {
    viewer = null;
    viewer = await frame.contentWindow.startViewer?.(shared, {
      select: (node, beyond) => model.send({ select: node, side, beyond }),
      press: ({ key, code, keyCode, ctrlKey, metaKey, shiftKey, repeat }) => frame.dispatchEvent(
        new KeyboardEvent("keydown", { key, code, keyCode, ctrlKey, metaKey, shiftKey, repeat, bubbles: true, cancelable: true }),
      ),
      state(state, message = "") {
        section.dataset.state = state;
        notice.textContent = model.get("scene")[side]?.notice ?? message;
      },
    });
    viewer?.setTheme(theme(el));
    update();
  });
  frame.srcdoc = shared.html;
  update();
  return { update, viewer: () => viewer };
}

async function render({ model: script, el }) {
  el.classList.add("wb-panes");
  const model = await script.widget_manager.get_model(script.get("channel"));
  const shared = await netron(model);
  const panes = SIDES.map((side) => createPane(side, model, shared, el));
  const open = ({ open: part, side }) => panes[SIDES.indexOf(side)].viewer()?.open(part);
  model.on("change:scene", () => panes.forEach((pane) => pane.update()), el);
  model.on("msg:custom", open, el);

  const watcher = new MutationObserver(() => panes.forEach((pane) => pane.viewer()?.setTheme(theme(el))));
  watcher.observe(document.body, { attributeFilter: ["data-jp-theme-name", "data-jp-theme-light"] });
  const fill = () => panes.forEach((pane) => pane.viewer()?.setFullScreen(!!document.fullscreenElement?.contains(el)));
  document.addEventListener("fullscreenchange", fill);
  return () => {
    document.removeEventListener("fullscreenchange", fill);
    watcher.disconnect();
    model.off(null, null, el);
  };
}

export default { render };
