// "Run and Check" and the Parameters view, on a Lightning project whose optimizer forgets the head.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { cpSync } from "node:fs";
import * as path from "node:path";
import { after, before } from "node:test";
import { required, scratchProject, VENV, writeFiles } from "./setup";
import { inOrder } from "./steps";
import { GESTURE_MS, repeat, Workbench } from "./workbench";

const { scratch } = scratchProject();
const project = path.join(scratch, "classifier");
const code = new Workbench(scratch);
const step = inOrder(code);
const LIBRARIES = required("GRADSIGHT_LIBRARIES");

const view = () => code.page.locator(".part.sidebar");
const part = (text: RegExp) => view().locator(".monaco-list-row", { hasText: text }).first();
const observed = () => code.line(/features.*observed/);

before(async () => {
  cpSync("test/e2e/lightning-project", project, { recursive: true });
  const typo = {
    name: "With a typo",
    type: "debugpy",
    request: "launch",
    program: "train.py",
    args: ["gleu"],
  };
  writeFiles(project, { ".vscode/launch.json": JSON.stringify({ configurations: [typo] }) });
  await code.start(project, { settings: { "gradsight.python": LIBRARIES } });
});
after(() => code.stop());

step("inference fills the view at once, and a click goes to the line responsible", "inferred", async () => {
  await code.open("train.py");
  await code.page.locator('.activitybar .action-item:has([aria-label^="gradsight"])').click();
  await part(/stem.*frozen/).click();
  await code.page.locator(".tab.active", { hasText: "module.py" }).waitFor();
  await code.cursorOnLine(11);
  await code.tab("module.py").dblclick();
  await part(/backbone.*unknown/).waitFor();
  assert.match(await view().innerText(), /Inferred from train\.py/);
});

step(
  "a step that is not followed says why and offers the run, with launch.json",
  "not-followed",
  async () => {
    await code.switchTo("train.py");
    await code.lens(/not.followed:/).waitFor();
    await code.lens(/Run.and.Check/).click();
    await code.choice("With a typo").waitFor();
    await code.screenshot("choose");
    await code.choice("With a typo").click();
    await code.notification(/No verdict on train\.py.*gleu/s).waitFor();
  },
);

step("after a failure it asks again; a run can be cancelled; the answer holds", "run", async () => {
  const running = code.notification("Running train.py");
  await code.command("Notifications: Clear All Notifications");
  await code.command("gradsight: Run and Check");
  await code.choice("train.py").click();
  await code.page.locator(".quick-input-widget", { hasText: "Arguments for train.py" }).waitFor();
  await code.page.keyboard.insertText("gelu");
  await code.page.keyboard.press("Enter");
  await running.getByText("Cancel").click();
  await running.waitFor({ state: "hidden" });
  await code.switchTo("train.py");
  await code.page.locator('.editor-actions [aria-label*="Run and Check"]').first().click();
  await code.notification(/Recorded \d+ steps.*1 warning/s).waitFor();
});

step("the view, the squiggle, the hints and the hover show what the run saw", "observed", async () => {
  await code.command("Notifications: Clear All Notifications");
  await code.switchTo("module.py");
  await part(/head.*in no optimizer/).waitFor();
  await part(/backbone.*trains.*\|grad\| \d/).waitFor();
  await observed().waitFor();
  await part(/head.*in no optimizer/).hover();
  await code.screenshot("parameters");
  await code.hover("torch.optim", "Adam", "gradsight, observed");
  await code.hover("self.activation(hidden)", "features", "Observed in a run of train.py · gradient norm");
});

step("so do the lens and the flow panel, in the light theme too", "observed-light", async () => {
  await code.lens(/reaches.6.of.6.parameters.*observed/).waitFor();
  await code.lens(/Show.Gradient.Flow/).click();
  await code.panel.locator("#assumes", { hasText: "Observed in a run of train.py" }).waitFor();
  await code.command("Preferences: Toggle between Light/Dark Themes");
  await code.panel.locator("body.vscode-light").waitFor();
  await code.screenshot("observed-flow");
  await code.tab("Gradient Flow").click({ button: "middle" });
  await observed().waitFor();
});

step("observations follow a moved line, and the head is fixed from the view", "fixed", async () => {
  await code.page.mouse.click(...(await code.pointAt("import torch", "torch")));
  await code.page.keyboard.press("Control+Home");
  await code.page.keyboard.insertText("# A classifier.\n\n");
  await repeat(async () => {
    await part(/head.*in no optimizer/).click();
    await code.cursorOnLine(15, GESTURE_MS);
  });
  await part(/head.*in no optimizer/)
    .locator('[aria-label*="Verify and Fix"]')
    .click();
  await code.notification(/Fixed, and verified/).waitFor();
  await code.line("*self.head.parameters()").waitFor();
  await observed().waitFor({ state: "hidden" });
  await code.problems(0);
  await view().getByText("Inferred from train.py").waitFor();
  await part(/head.*trains/).waitFor();
});

step("a run in a terminal is picked up", "terminal", async () => {
  await code.command("File: Save All");
  await code.page.locator(".tab.dirty").waitFor({ state: "detached" });
  const env = { ...process.env, XDG_CACHE_HOME: path.join(scratch, "CACHE") };
  const words = ["run", "--python", LIBRARIES, "train.py", "gelu"];
  const run = spawnSync(path.join(VENV, "bin/gradsight"), words, { cwd: project, env, encoding: "utf8" });
  assert.equal(run.status, 0, run.stdout + run.stderr);
  await part(/head.*trains.*\|grad\|/).waitFor();
  await observed().waitFor();
});
