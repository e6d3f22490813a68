// One session in VS Code, in order: it starts in Restricted Mode and is then trusted.

import assert from "node:assert/strict";
import { existsSync, mkdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import * as path from "node:path";
import { after, before } from "node:test";
import { pythonExtension, scratchProject, VENV } from "./setup";
import { inOrder } from "./steps";
import { Workbench } from "./workbench";

const { scratch, project } = scratchProject();
const code = new Workbench(scratch);
const step = inOrder(code);
const started = path.join(scratch, "the workspace's Python was started");

before(async () => {
  // The workspace's own interpreter leaves a mark when it runs.
  mkdirSync(path.join(project, ".venv/bin"), { recursive: true });
  const script = `#!/bin/sh\ntouch "${started}"\nexec "${VENV}/bin/python" "$@"\n`;
  writeFileSync(path.join(project, ".venv/bin/python"), script, { mode: 0o755 });
  symlinkSync(path.join(VENV, "lib"), path.join(project, ".venv/lib"));
  symlinkSync(VENV, path.join(scratch, "kernel"));
  await code.start(project, { extensions: [await pythonExtension(scratch)], restricted: true });
});
after(() => code.stop());

step("Restricted Mode: analysis works, and the probe is off and says why", "restricted", async () => {
  await code.open("saliency.py");
  await code.squiggle.waitFor();
  assert.equal(await code.notification(/./).count(), 0);
  await code.status(/probe off.*Restricted Mode/);
  await code.applyQuickFix("saliency =", "normalised", "Verify and fix");
  await code
    .notification(/not verified.*Restricted Mode/)
    .getByText("Apply anyway")
    .waitFor();
  assert.equal(existsSync(started), false);
});

step(
  "once trusted, the status names the workspace's interpreter, torch and the device",
  "status",
  async () => {
    await code.command("Notifications: Clear All Notifications");
    await code.command("Workspaces: Manage Workspace Trust");
    const editor = code.page.locator(".workspace-trust-editor");
    await code.click(
      editor.locator(".monaco-button", { hasText: /^Trust/ }).first(),
      editor.filter({ hasText: "You trust this folder" }),
    );
    await code.closeAll();
    await code.open("saliency.py");
    await code.status(/torch 2\.\d+.*probe on cpu.*\.venv\/bin\/python/);
    assert.equal(existsSync(started), true);
  },
);

step("inlay hints mark the changes, and a hover gives the facts", "hover", async () => {
  await code.line(/image\W*leaf/).waitFor();
  await code.line(/normalised\W*non-leaf/).waitFor();
  await code.repeat(async () => {
    const card = await code.hover("0.25", "normalised", "DivBackward0");
    assert.match(await card.innerText(), /requires_grad True\s+is_leaf False/);
  });
});

step("a squiggle explains itself and links to its rule", "rule", async () => {
  await code.hover("saliency =", "grad", "grad-of-non-leaf");
  await code.screenshot("diagnostic");
  const tab = code.activeTab("grad-of-non-leaf.md");
  await code.followLink("saliency =", "grad", "grad-of-non-leaf", tab);
});

step("a quick fix is verified by the probe and changes the file", "fix", async () => {
  await code.open("saliency.py");
  await code.quickFix("saliency =", "normalised", "Verify and fix");
  await code.screenshot("fix-menu");
  await code.applyQuickFix("saliency =", "normalised", "Verify and fix");
  await code.notification("Verifying the fix").getByText("Cancel").waitFor();
  await code.notified(/Fixed.*verified on cpu/s);
  await code.squiggle.waitFor({ state: "hidden" });
  await code.saveAll();
  assert.match(readFileSync(path.join(project, "saliency.py"), "utf8"), /^normalised\.retain_grad\(\)$/m);
});

step("a line can be probed for real values", "probe", async () => {
  await code.placeCursor(".max()", "score");
  await code.command("gradsight: Probe This Line");
  await code.notified(/score.*MaxBackward1/s);
  await code.hover(".max()", "score", "Probed");
});

step("the lens names what backward misses, and a reason links to another file", "lens", async () => {
  await code.command("Notifications: Clear All Notifications");
  await code.open("train.py");
  await code.page
    .locator(".codelens-decoration", { hasText: /reaches.6.of.8.parameters.*router\.weight/ })
    .waitFor();
  await code.hover("Classifier()", "model", "8 trainable");
  await code.screenshot("module");
  await code.hover("balance(scores)", "penalty", "argmax");
  await code.screenshot("cut");
  const tab = code.activeTab("model.py");
  await code.followLink("balance(scores)", "penalty", "model.py:18", tab);
  await code.cursorOnLine(18);
});

step(
  "the flow panel opens from the lens, clicks through to a line and follows edits",
  "flow-edited",
  async () => {
    const { panel, page } = code;
    const box = (label: string) => panel.locator(".box", { has: panel.locator(".name", { hasText: label }) });
    await code.open("train.py");
    await code.click(code.lens(/Show.Gradient.Flow/), code.tab("Gradient Flow"));
    await panel.locator(".reason-tag", { hasText: "argmax" }).waitFor();
    assert.match((await box("router").first().getAttribute("class")) ?? "", /unreached/);
    await code.screenshot("flow");

    const boxes = await panel.locator(".box").count();
    await code.click(panel.locator(".expand-tag").first(), panel.locator(".box").nth(boxes));
    const view = () => panel.locator("#picture").getAttribute("transform");
    const fitted = await view();
    await panel.locator("#zoom-in").click();
    const zoomed = await view();

    await panel
      .locator("#canvas")
      .dragTo(panel.locator("#canvas"), { sourcePosition: { x: 5, y: 5 }, targetPosition: { x: 60, y: 60 } });
    assert.equal(new Set([fitted, zoomed, await view()]).size, 3);
    await panel.locator("#fit").click();

    await code.clickThrough(panel.locator(".reason-tag", { hasText: "argmax" }), "model.py", 18);
    await code.clickThrough(box("penalty"), "train.py", 12);
    await page.keyboard.press("End");
    await page.keyboard.press("Enter");
    await page.keyboard.insertText("penalty = scores.var()");
    await panel.locator("#summary", { hasText: "8 parameters reached" }).waitFor();
    assert.equal(await panel.locator("#title").innerText(), "loss.backward()");
    assert.equal(await panel.locator(".box.unreached, .reason-tag").count(), 0);
  },
);

step("the flow panel opens from a hover, and takes the light theme", "flow-light", async () => {
  const title = code.panel.locator("#title", { hasText: /^entropy$/ });
  await code.followLink("F.cross_entropy", "entropy", "Show Gradient Flow", title);
  await code.command("Preferences: Toggle between Light/Dark Themes");
  await code.panel.locator("body.vscode-light").waitFor();
  await code.saveAll();
});

step("a notebook's cells are one program", "notebook", async () => {
  await code.closeAll();
  await code.open("explore.ipynb");
  await code.page.locator(".notebookOverlay .squiggly-warning").waitFor();
  await code.hover("print(", "hidden", "cell 2, line 4");
});

step("a notebook is probed with its kernel's interpreter", "kernel", async () => {
  await code.applyQuickFix("print(", "hidden", "Verify and fix");
  await code.line("hidden.retain_grad()").waitFor();
  await code.status(/kernel\/bin\/python/);
});

step("the server restarts on request", "restart", async () => {
  await code.open("train.py");
  rmSync(started);
  await code.command("gradsight: Restart Server");
  await code.command("gradsight: Show Logs");
  await code.line(/Starting.the.server/).waitFor();
  await code.repeat(async () => assert.equal(existsSync(started), true));
  await code.status(/probe on cpu/);
});
