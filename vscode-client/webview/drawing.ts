// Draws a flow as SVG. The user's names only ever become text nodes.

import type { Point } from "@dagrejs/dagre";
import type { Box, Edge, Group, Place, State } from "../src/flow";
import type { Visible } from "./folding";
import { arrange, type Layout, type Rectangle, type Size } from "./layout";

export interface Actions {
  reveal(place: Place): void;
  toggle(group: Group): void;
}

/** Each state has a mark and a shape of its own, so colour is never the only sign. */
export const MARKS: Record<State, string> = {
  leaf: "●",
  "non-leaf": "○",
  frozen: "■",
  untracked: "□",
  unknown: "?",
  unreached: "✕",
  idle: "◌",
};
export const CUT_MARK = "✂";

const LINE_HEIGHT = 16;
const PADDING = { x: 12, y: 6 };
const TOGGLE_WIDTH = 22;
const LONGEST_LINE = 40;

type Line = [style: string, text: string];

export function draw(picture: SVGGElement, visible: Visible, actions: Actions): Layout {
  const measure = ([style, text]: Line) => {
    const sample = add(picture, "text", { class: style }, text);
    const width = sample.getComputedTextLength();
    sample.remove();
    return width;
  };
  const sizeOfBox = (box: Box): Size => {
    const place = box.place ? PADDING.x + measure(["place", box.place.name]) : 0;
    const widths = linesOf(box).map((line, index) => measure(line) + (index ? 0 : place));
    return {
      width: Math.max(...widths) + PADDING.x + rightMargin(box),
      height: widths.length * LINE_HEIGHT + 2 * PADDING.y,
    };
  };
  const sizeOfLabel = (edge: Edge): Size =>
    edge.kind === "cut"
      ? { width: measure(cutLine(edge)) + 12, height: LINE_HEIGHT + 4 }
      : { width: 0, height: 0 };
  const layout = arrange(visible, sizeOfBox, sizeOfLabel);

  picture.replaceChildren();
  const [frames, edges, top] = [add(picture, "g"), add(picture, "g"), add(picture, "g")];
  for (const frame of visible.frames) {
    const { x, y, width, height } = layout.rectangles.get(frame.id)!;
    add(frames, "rect", { class: "frame", x, y, width, height, rx: 8 });
    const line: Line = ["heading", `− ${shorten(frame.label)}`];
    const heading = tag(top, line, {
      x: x + 6,
      y: y - LINE_HEIGHT / 2,
      width: measure(line) + 12,
      height: LINE_HEIGHT,
    });
    heading.dataset.id = frame.id;
    onActivate(heading, `Collapse ${frame.label}`, () => actions.toggle(frame));
  }
  for (const { edge, points, label } of layout.routes) {
    add(edges, "path", { class: `edge ${edge.kind}`, d: curve(points), "marker-end": "url(#arrow)" });
    if (edge.kind === "cut") {
      const size = sizeOfLabel(edge);
      const reason = tag(top, cutLine(edge), {
        ...size,
        x: label.x - size.width / 2,
        y: label.y - size.height / 2,
      });
      const { place } = edge;
      if (place) {
        onActivate(reason, `No gradient passes: ${edge.reason}, ${place.name}`, () => actions.reveal(place));
      }
    }
  }
  for (const box of visible.boxes) {
    drawBox(top, box, layout.rectangles.get(box.id)!, box.id === visible.target, actions);
  }
  return layout;
}

function drawBox(parent: Element, box: Box, at: Rectangle, isTarget: boolean, actions: Actions): void {
  const { x, y, width, height } = at;
  const node = add(parent, "g", {
    class: `box ${box.state}${isTarget ? " target" : ""}`,
    transform: `translate(${x} ${y})`,
  });
  node.dataset.id = box.id;
  const rx =
    box.state === "leaf" || box.state === "idle"
      ? 16
      : box.state === "non-leaf" || box.state === "unknown"
        ? 5
        : 0;
  if (isGroup(box)) {
    add(node, "rect", { x: 3, y: 3, width, height, rx });
  }
  const body = add(node, "g", { class: "body" });
  add(body, "rect", { width, height, rx });
  linesOf(box).forEach(([style, text], index) =>
    add(body, "text", { class: style, x: PADDING.x, y: PADDING.y + (index + 0.5) * LINE_HEIGHT }, text),
  );
  add(
    body,
    "text",
    { class: "place", x: width - rightMargin(box), y: PADDING.y + LINE_HEIGHT / 2 },
    box.place?.name,
  );
  const description = [box.label, box.detail, ...box.findings.map((note) => `${note.rule}: ${note.message}`)];
  onActivate(body, description.join("\n"), () => box.place && actions.reveal(box.place));
  if (isGroup(box)) {
    const square = { x: width - TOGGLE_WIDTH - 4, y: (height - 18) / 2, width: 18, height: 18 };
    onActivate(tag(node, ["expand", "+"], square), `Expand ${box.label}`, () => actions.toggle(box));
  }
}

function linesOf(box: Box): Line[] {
  const rules = new Map(box.findings.map((note) => [note.rule, note.severity]));
  return [
    ["name", `${MARKS[box.state]} ${shorten(box.label)}`],
    ["detail", box.detail],
    ...[...rules].map(([rule, severity]): Line => [`finding ${severity}`, `⚠ ${rule}`]),
  ];
}

function rightMargin(box: Box): number {
  return PADDING.x + (isGroup(box) ? TOGGLE_WIDTH : 0);
}

function cutLine(edge: Edge): Line {
  return ["reason", `${CUT_MARK} ${shorten(edge.reason)}`];
}

function isGroup(box: Box): box is Group {
  return "open" in box;
}

function shorten(text: string): string {
  return text.length > LONGEST_LINE ? `${text.slice(0, LONGEST_LINE - 1)}…` : text;
}

/** One line of text on a plate. */
function tag(parent: Element, [style, text]: Line, at: Rectangle): SVGGElement {
  const plate = add(parent, "g", { class: `tag ${style}-tag` });
  add(plate, "rect", { ...at, rx: 4 });
  add(plate, "text", { class: style, x: at.x + at.width / 2, y: at.y + at.height / 2 }, text);
  return plate;
}

/** A smooth line from the first point to the last, which the points between pull towards them. */
function curve(points: Point[]): string {
  const steps = points.map((point, index) => {
    const next = points[index + 1];
    if (index === 0 || !next) {
      return `${index ? "L" : "M"}${point.x} ${point.y}`;
    }
    return `Q${point.x} ${point.y} ${(point.x + next.x) / 2} ${(point.y + next.y) / 2}`;
  });
  return steps.join("");
}

function onActivate(element: SVGElement, description: string, action: () => void): void {
  add(element, "title", {}, description);
  element.setAttribute("role", "button");
  element.setAttribute("tabindex", "0");
  element.addEventListener("click", action);
  element.addEventListener("keydown", ({ key }) => (key === "Enter" || key === " ") && action());
}

function add<Name extends keyof SVGElementTagNameMap>(
  parent: Element,
  name: Name,
  attributes: Record<string, string | number> = {},
  text = "",
): SVGElementTagNameMap[Name] {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  Object.entries(attributes).forEach(([key, value]) => element.setAttribute(key, String(value)));
  element.textContent = text;
  return parent.appendChild(element);
}
