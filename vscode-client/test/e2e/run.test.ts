// "Run and Check" and the Parameters view, on a Lightning project whose optimizer forgets the head.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { appendFileSync, cpSync, rmSync } from "node:fs";
import * as path from "node:path";
import { after, before } from "node:test";
import { required, scratchProject, VENV, writeFiles } from "./setup";
import { inOrder } from "./steps";
import { Workbench } from "./workbench";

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
  // A run lasts while this file is there, so that it cannot end before it is cancelled.
  appendFileSync(
    path.join(project, "module.py"),
    "\n\nimport os, time\n\nwhile os.path.exists('hold'):\n    time.sleep(0.05)\n",
  );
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
  const icon = code.page.locator('.activitybar .action-item:has([aria-label^="gradsight"])');
  await code.click(icon, icon.and(code.page.locator(".checked")));
  await code.clickThrough(part(/stem.*frozen/), "module.py", 11);
  await code.tab("module.py").dblclick();
  await part(/backbone.*unknown/).waitFor();
  await view().getByText("Inferred from train.py").waitFor();
});

step(
  "a step that is not followed says why and offers the run, with launch.json",
  "not-followed",
  async () => {
    await code.switchTo("train.py");
    await code.lens(/not.followed:/).waitFor();
    await code.click(code.lens(/Run.and.Check/), code.choice("With a typo"));
    await code.screenshot("choose");
    await code.choose("With a typo");
    await code.notified(/No verdict on train\.py.*gleu/s);
  },
);

step("after a failure it asks again; a run can be cancelled; the answer holds", "run", async () => {
  const running = code.notification("Running train.py");
  await code.command("Notifications: Clear All Notifications");
  writeFiles(project, { hold: "" });
  await code.command("gradsight: Run and Check");
  await code.choose("train.py");
  const input = code.page
    .locator(".quick-input-widget", { hasText: "Arguments for train.py" })
    .locator(".quick-input-box input");
  await code.until(
    input,
    async () => {
      await input.fill("gelu");
      await input.press("Enter");
    },
    "hidden",
  );
  await code.answer("Running train.py", "Cancel");
  await running.waitFor({ state: "hidden" });
  rmSync(path.join(project, "hold"));
  await code.switchTo("train.py");
  await code.click(
    code.page.locator('.editor-actions [aria-label*="Run and Check"]').first(),
    code.notification(/Running train\.py|Recorded/),
  );
  await code.notified(/Recorded \d+ steps.*1 warning/s);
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
  await code.click(code.lens(/Show.Gradient.Flow/), code.tab("Gradient Flow"));
  await code.panel.locator("#assumes", { hasText: "Observed in a run of train.py" }).waitFor();
  await code.command("Preferences: Toggle between Light/Dark Themes");
  await code.panel.locator("body.vscode-light").waitFor();
  await code.screenshot("observed-flow");
  const tab = code.tab("Gradient Flow");
  await code.until(tab, () => tab.click({ button: "middle" }), "hidden");
  await observed().waitFor();
});

step("observations follow a moved line, and the head is fixed from the view", "fixed", async () => {
  await code.placeCursor("import torch", "torch");
  await code.page.keyboard.press("Control+Home");
  await code.page.keyboard.insertText("# A classifier.\n\n");
  const head = part(/head.*in no optimizer/);
  await code.clickThrough(head, "module.py", 15);
  await code.until(code.notification(/Verifying the fix|Fixed/), async () => {
    await head.hover();
    await head.locator('[aria-label*="Verify and Fix"]').click();
  });
  await code.notified(/Fixed, and verified/);
  await code.line("*self.head.parameters()").waitFor();
  await observed().waitFor({ state: "hidden" });
  await code.problems(0);
  await view().getByText("Inferred from train.py").waitFor();
  await part(/head.*trains/).waitFor();
});

step("a run in a terminal is picked up", "terminal", async () => {
  await code.saveAll();
  const env = { ...process.env, XDG_CACHE_HOME: path.join(scratch, "CACHE") };
  const words = ["run", "--python", LIBRARIES, "train.py", "gelu"];
  const run = spawnSync(path.join(VENV, "bin/gradsight"), words, { cwd: project, env, encoding: "utf8" });
  assert.equal(run.status, 0, run.stdout + run.stderr);
  await part(/head.*trains.*\|grad\|/).waitFor();
  await observed().waitFor();
});
