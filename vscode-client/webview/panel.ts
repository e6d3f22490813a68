// The script of the "Gradient Flow" panel.

import type { Flow, FromPanel, Group, State, ToPanel } from "../src/flow";
import { CUT_MARK, draw, MARKS } from "./drawing";
import { fold, type Visible } from "./folding";
import type { Layout } from "./layout";
import { Viewport } from "./viewport";

declare function acquireVsCodeApi(): { postMessage(message: FromPanel): void };

const LEGEND: Record<State, string> = {
  leaf: "gets .grad",
  "non-leaf": "non-leaf",
  frozen: "frozen",
  untracked: "untracked",
  unknown: "unknown",
  idle: "not trained by this backward",
  unreached: "no gradient reaches it",
};
const ZOOM_STEP = 1.3;

const editor = acquireVsCodeApi();
const byId = <Kind extends Element = HTMLElement>(id: string) => document.querySelector<Kind>(`#${id}`)!;
const picture = byId<SVGGElement>("picture");
const viewport = new Viewport(byId<SVGSVGElement>("canvas"), picture);

/** The groups that the user has opened or closed. */
const chosen = new Map<string, boolean>();
const isOpen = (group: Group) => chosen.get(group.id) ?? group.open;
let layout: Layout | undefined;

/** `steady` names the box that should not move on the screen. */
function render(flow: Flow, steady: string): void {
  const visible = fold(flow, isOpen);
  const before = layout?.rectangles.get(steady);
  layout = draw(picture, visible, {
    reveal: (place) => editor.postMessage({ type: "reveal", place }),
    toggle: (group) => {
      chosen.set(group.id, !isOpen(group));
      render(flow, group.id);
    },
  });
  const after = layout.rectangles.get(steady);
  viewport.show(
    layout,
    before && after && { x: before.x - after.x + (before.width - after.width) / 2, y: before.y - after.y },
  );
  showLegend(visible);
}

function showLegend({ boxes, edges }: Visible): void {
  const states = (Object.keys(LEGEND) as State[]).filter((state) => boxes.some((box) => box.state === state));
  const entries = states.map((state) => [state as string, `${MARKS[state]} ${LEGEND[state]}`]);
  if (edges.some((edge) => edge.kind === "cut")) {
    entries.push(["cut", `${CUT_MARK} no gradient passes`]);
  }
  if (edges.some((edge) => edge.kind === "may")) {
    entries.push(["may", "⋯ may pass"]);
  }
  byId("legend").replaceChildren(
    ...entries.map(([className, textContent]) =>
      Object.assign(document.createElement("span"), { className, textContent }),
    ),
  );
}

window.addEventListener("message", ({ data: { flow, problem, fresh } }: MessageEvent<ToPanel>) => {
  Object.assign(byId("problem"), { textContent: problem, hidden: !problem });
  // While the code is half typed, the last picture stays, dimmed.
  picture.classList.toggle("stale", !flow);
  if (fresh) {
    chosen.clear();
    layout = undefined;
    picture.replaceChildren();
    byId("legend").replaceChildren();
    viewport.fit();
  }
  if (flow || fresh) {
    byId("title").textContent = flow?.title ?? "Gradient flow";
    byId("summary").textContent = flow?.summary ?? "";
    const assumes = flow?.assumes.length ? `Assumes: ${flow.assumes.join("; ")}` : "";
    byId("assumes").textContent = flow?.observedIn ? `Observed in a run of ${flow.observedIn}` : assumes;
  }
  if (flow) {
    render(flow, flow.target);
  }
});
byId("zoom-in").addEventListener("click", () => viewport.zoom(ZOOM_STEP));
byId("zoom-out").addEventListener("click", () => viewport.zoom(1 / ZOOM_STEP));
byId("fit").addEventListener("click", () => viewport.fit());
editor.postMessage({ type: "ready" });
