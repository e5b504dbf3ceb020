// Runs inside one pane's frame. It starts Netron with no network, and marks and selects nodes by name.

import { Host } from "./browser.js";
import { ModelFactory } from "./onnx.js";
import { onnx } from "./onnx-proto.js";
import { BinaryReader } from "./protobuf.js";
import { View } from "./view.js";

const SVG = "http://www.w3.org/2000/svg";
const BADGES = { removed: "−", added: "+", changed: "~", declined: "!" };
const START_ZOOM = 0.9;
const KEPT_LAYOUTS = 24;
const ARROWS = { ArrowLeft: [-40, 0], ArrowRight: [40, 0], ArrowUp: [0, -40], ArrowDown: [0, 40] };
const container = document.getElementById("target");

/** Stock Netron reports to analytics hosts, keeps cookies, and locks itself 180 days after its build. */
class QuietHost extends Host {
  constructor(operators) {
    super();
    this.operators = operators;
    Object.assign(this._environment, { type: "Workbench", menu: false, packaged: false, serial: true });
  }
  async view() {}
  async start() {}
  async message() {}
  async asset() { return this.operators; }
  event() {}
  exception(error) { console.error(error); }
  openURL() {}
  get() {}
  set() {}
}

/** Lays graphs out off the page's thread. A graph of the same form, as after undo, is laid out once. */
class Layouts {
  constructor({ dagre, layouts }) {
    const code = `import { layout } from "${dagre}";
      onmessage = ({ data }) => { layout(data.nodes, data.edges, data.layout, data.state); postMessage(data); };`;
    this.address = URL.createObjectURL(new Blob([code], { type: "text/javascript" }));
    this.known = layouts;
  }
  async request(message) {
    const key = JSON.stringify(message);
    if (this.known.has(key)) return JSON.parse(this.known.get(key));
    this.worker ??= new Worker(this.address, { type: "module" });
    const result = await new Promise((resolve, reject) => {
      this.abandon = () => resolve(null);
      this.worker.onmessage = ({ data }) => resolve(data);
      this.worker.onerror = (event) => reject(new Error(event.message));
      this.worker.postMessage(message);
    }).finally(() => (this.abandon = null));
    if (!result) return { type: "terminate" };
    this.known.set(key, JSON.stringify(result));
    if (this.known.size > KEPT_LAYOUTS) this.known.delete(this.known.keys().next().value);
    return result;
  }
  cancel() {
    if (!this.abandon) return;
    this.worker.terminate();
    this.worker = null;
    this.abandon();
  }
}

/** Reads ONNX directly, in place of Netron's guessing among a hundred formats. */
function readOnlyOnnx(view, host) {
  const service = view._modelFactoryService;
  const open = async ({ bytes }) => {
    const proto = onnx.ModelProto.decode(BinaryReader.open(bytes));
    const value = { model: proto, format: "ONNX", locations: new Map(), read() {} };
    const model = await new ModelFactory().open({ value, asset: () => host.asset() });
    // Only a call shows its attributes, such as the split count, in the graph itself.
    for (const node of [...model.modules, ...model.functions].flatMap((graph) => graph.nodes)) {
      const shows = node.type.type === "function" && !node.type.name.startsWith("Region");
      for (const attribute of node.attributes) {
        attribute.visible = shows || attribute.type?.startsWith("graph") === true;
      }
    }
    return model;
  };
  service._filter = () => ["onnx"];
  service._require = () => ({ match: () => true, open });
  service.open = (context) => service._openContext(context);
}

class Viewer {
  constructor(view, listener) {
    Object.assign(this, { view, listener, scene: null, drawn: null, zoom: START_ZOOM, nodes: new Map() });
    this.queue = Promise.resolve();
    this.darkRules = [...document.styleSheets]
      .flatMap((sheet) => [...sheet.cssRules])
      .filter((rule) => rule.conditionText?.includes("prefers-color-scheme"));

    // Netron takes the focus at each drawing, which would pull it from the slider that caused it.
    container.focus = () => {};
    const takeFocus = () => HTMLElement.prototype.focus.call(container, { preventScroll: true });
    container.addEventListener("pointerdown", takeFocus, true);
    container.addEventListener("click", (event) => this.clicked(event), true);
    window.addEventListener("keydown", (event) => this.pressed(event), true);
    document.getElementById("sidebar-closebutton").removeAttribute("href");
    document.addEventListener("click", (event) => event.target.closest("a") && event.preventDefault());

    const render = view.render.bind(view);
    view.render = async (...target) => {
      this.zoom = view.target?.zoom ?? this.zoom;
      document.body.inert = true; // Netron's own buttons fail while there is no graph
      const status = await render(...target).finally(() => (document.body.inert = false));
      if (view.target) this.rendered();
      return status;
    };
    new ResizeObserver(() => this.resized()).observe(document.documentElement);
  }

  /** Keeps the same point in the middle. Text has no size in a hidden frame, so drawing waits for this too. */
  resized() {
    const [width, height] = this.size ?? [0, 0];
    this.size = [innerWidth, innerHeight];
    if (width && innerWidth) container.scrollBy((width - innerWidth) / 2, (height - innerHeight) / 2);
    else if (this.view.target) this.centre("instant");
    this.inTurn(() => this.update());
  }

  /** The widget's shortcuts work in here too. Arrows pan, since the graph has no scroll bars. */
  pressed(event) {
    if (event.target.matches?.("input, textarea")) return;
    if (event.ctrlKey || event.metaKey) {
      if (this.listener.press(event)) return;
    } else if (event.target === container && ARROWS[event.key]) container.scrollBy(...ARROWS[event.key]);
    else return;
    event.preventDefault();
    event.stopPropagation();
  }

  /** With no page to scroll, the wheel may pan. */
  setFullScreen(on) {
    document.body.toggleAttribute("data-full-screen", on);
  }

  /** Netron can do one thing at a time. */
  inTurn(step) {
    this.queue = this.queue.then(step).catch((error) => {
      this.listener.state("failed", `Netron cannot draw this graph: ${error.message}`);
    });
  }

  setTheme({ dark, colours }) {
    this.darkRules.forEach((rule) => (rule.media.mediaText = dark ? "all" : "not all"));
    colours.forEach(([name, value]) => document.documentElement.style.setProperty(name, value));
  }

  show(scene, load) {
    if (scene.digest !== this.scene?.digest) this.view._worker.cancel();
    Object.assign(this, { scene, load });
    this.inTurn(() => this.update());
  }

  async update() {
    if (!this.scene || !container.clientWidth) return;
    const { digest, visit } = this.scene;
    const moved = visit !== this.visited;
    this.visited = visit;
    if (digest !== this.drawn || !this.view.target) {
      this.listener.state("drawing");
      await this.view.open({ identifier: "model.onnx", bytes: new Uint8Array(await this.load()) });
      this.drawn = this.view.target && container.clientWidth ? digest : null;
    } else {
      if (moved) this.view._sidebar.close();
      if (moved) await this.leaveBody();
      this.decorate();
      if (moved) this.centre("smooth");
    }
    if (this.drawn === this.scene.digest) this.listener.state("drawn");
  }

  async leaveBody() {
    const { model, _path: path } = this.view;
    if (path.length > 1) await this.view._updateTarget(model, path.slice(-1));
  }

  rendered() {
    const { target, activeTarget } = this.view;
    const labels = [...target.nodes.values()].map((entry) => entry.label);
    this.labels = new Map(labels.map((label) => [label.element, label]));
    // Names in a function's body are its own, and may repeat those of the graph.
    const named = activeTarget.type === "function" ? [] : labels.filter((label) => label.class === "graph-node");
    this.nodes = new Map(named.map((label) => [label.value.name, label]));
    document.body.dataset.depth = this.view._path.length;
    target.zoom = this.zoom;
    this.decorate();
    this.centre("instant");
  }

  decorate() {
    const { marks, fills, matches, selected, beyond, colouring } = this.scene;
    const [markOf, fillOf, found] = [new Map(marks), new Map(fills), new Set(matches)];
    this.beyond = new Map(this.view._path.length > 1 ? [] : beyond);
    document.body.dataset.colouring = colouring;
    for (const [element, label] of this.labels) {
      element.classList.toggle("cut", label.class !== "graph-node" && this.beyond.has(label.value.name));
    }
    for (const [name, { element }] of this.nodes) {
      const [fill, ink] = fillOf.get(name) ?? ["", ""];
      element.style.setProperty("--fill", fill);
      element.style.setProperty("--ink", ink);
      element.classList.toggle("match", found.has(name));
      element.classList.toggle("chosen", name === selected);
      element.dataset.name = name;
      setMark(element, markOf.get(name));
    }
  }

  centre(behavior) {
    // A function's body opens on its first product, past the arithmetic on shapes.
    const product = () => [...this.labels.values()].find((label) => label.value.type?.name === "MatMul");
    const first = () => [...this.labels.values()].find((label) => label.class === "graph-node");
    const label = this.view.activeTarget.type === "function" ? product() ?? first() : this.nodes.get(this.scene.selected);
    const box = label?.element.getBoundingClientRect();
    if (!box) return;
    const left = box.left + box.width / 2 - container.clientWidth / 2;
    const top = box.top + box.height / 2 - container.clientHeight * 0.55;
    const far = Math.hypot(left, top) > 1500 || matchMedia("(prefers-reduced-motion)").matches;
    container.scrollBy({ left, top, behavior: far ? "instant" : behavior });
  }

  /** One click selects. Netron's sidebar would cover a pane this narrow, so it takes two. */
  clicked(event) {
    const label = this.labels?.get(event.target.closest("#nodes > .node"));
    if (!label || event.target.closest(".node-argument .node") || label.definition?.element.contains(event.target)) return;
    const { name } = label.value;
    if (label.element.classList.contains("cut")) {
      event.stopPropagation();
      this.listener.select(this.beyond.get(name), true);
    } else if (this.nodes.get(name) === label) {
      if (event.detail < 2 && !this.view._sidebar.identifier) event.stopPropagation();
      this.listener.select(name, false);
    }
  }

  open(part) {
    this.inTurn(async () => {
      await this.leaveBody();
      const node = this.view.target && this.nodes.get(this.scene.selected)?.value;
      if (node && part === "body") await this.view.pushTarget(node.type, node);
      else if (node) this.view.showNodeProperties(node);
    });
  }
}

/** A mark is a colour and a sign, so that it reads without colour too. */
function setMark(element, mark) {
  if (element.dataset.mark === mark) return;
  element.querySelector(":scope > .badge")?.remove();
  delete element.dataset.mark;
  if (!mark) return;
  element.dataset.mark = mark;
  const badge = element.appendChild(document.createElementNS(SVG, "g"));
  badge.setAttribute("class", "badge");
  badge.innerHTML = `<circle cx="-2" cy="-1" r="6.5"/><text x="-2" y="2.6">${BADGES[mark]}</text>`;
}

window.startViewer = async (shared, listener) => {
  const host = new QuietHost(shared.operators);
  const view = new View(host);
  view._worker = new Layouts(shared);
  view.options.attributes = true;
  readOnlyOnnx(view, host);
  view._timeout = async () => {}; // pauses for a spinner that is not shown
  const viewer = new Viewer(view, listener);
  await view.start();
  view.show("default");
  return viewer;
};
