// What is shown stays true while files are renamed, deleted, closed and edited from elsewhere.

import assert from "node:assert/strict";
import { readFileSync, rmSync } from "node:fs";
import * as path from "node:path";
import { after, before } from "node:test";
import { notebook, scratchProject, VENV, writeFiles } from "./setup";
import { apart } from "./steps";
import { Workbench } from "./workbench";

const { scratch, project } = scratchProject();
const code = new Workbench(scratch);
const step = apart(code);

const calling = (module: string) =>
  `import torch\nfrom ${module} import show\n\nshow(torch.ones(2, requires_grad=True))\n`;
const SHOW = "import torch\n\n\ndef show(value):\n    return torch.relu(value).numpy()\n";
const CELLS = [
  "import torch\nweight = torch.ones(3, requires_grad=True)",
  "hidden = weight * 2\nhidden.sum().backward()",
  "print(hidden.grad)",
  "spare = 1",
];

before(async () => {
  writeFiles(project, {
    "gradsight.toml": 'source-roots = ["."]\n',
    "draft.ipynb": notebook(CELLS),
    "cells.ipynb": notebook(CELLS),
    "plots.py": SHOW,
    "scripts/plot.py": calling("plots"),
    "tables.py": SHOW,
    "report.py": calling("tables"),
    "layers.py":
      "from torch import nn\n\n\nclass Probe(nn.Linear):\n    def forward(self, inputs):\n" +
      "        return super().forward(inputs).numpy()\n",
    "fit.py": "import torch\nfrom layers import Probe\n\nprobe = Probe(2, 2)\nprint(probe(torch.ones(2)))\n",
    "unknown.py":
      "import torch\nimport zoo\n\nmodel = torch.nn.Linear(2, 2)\n" +
      "optimizer = getattr(torch.optim, zoo.name)(model.parameters())\n" +
      "loss = model(torch.ones(2)).sum()\nloss.backward()\noptimizer.step()\n",
    // The program waits at the gate, so that a test can act while it runs.
    "gated.py":
      "import os, time, torch\n\nweight = torch.ones(3, requires_grad=True)\nhidden = weight * 2\n" +
      "hidden.sum().backward()\nprint(hidden.grad)\nwhile not os.path.exists('gate'):\n    time.sleep(0.05)\n",
  });
  await code.start(project, { settings: { "gradsight.python": VENV } });
});
after(() => code.stop());

step("a notebook's warning follows its rename, and goes with the file", "renamed", async () => {
  await code.open("draft.ipynb");
  await code.problems(1);
  await code.rename("draft.ipynb", "final.ipynb");
  await code.command("View: Focus Problems");
  await code.page.locator(".markers-panel .monaco-list-row", { hasText: "final.ipynb" }).first().waitFor();
  await code.problems(1);
  await code.tidy();
  await code.removeFromDisk(path.join(project, "final.ipynb"));
  await code.problems(0);
  await code.command("gradsight: Restart Server");
  await code.open("saliency.py");
  await code.squiggle.waitFor();
  await code.problems(1);
});

step("an error goes with the folder of the script that caused it", "folder-deleted", async () => {
  await code.open("plots.py");
  await code.problems(1);
  await code.removeFromDisk(path.join(project, "scripts"));
  await code.problems(0);
});

step("a caller that is renamed in a background tab and then deleted leaves nothing", "caller", async () => {
  await code.open("report.py");
  await code.open("tables.py");
  await code.hover("return torch", "relu", "requires_grad True");
  await code.rename("report.py", "summary.py");
  await code.tab("summary.py").waitFor();
  await code.remove("summary.py");
  await code.problems(0);
  await code.hover("return torch", "relu", "requires_grad unknown");
});

step("the flow panel outlives the preview tab that it was opened from", "flow-preview", async () => {
  await code.click(code.explorerRow("train.py"), code.activeTab("train.py"));
  await code.click(code.lens(/Show.Gradient.Flow/), code.tab("Gradient Flow"));
  await code.clickThrough(code.panel.locator(".reason-tag", { hasText: "argmax" }), "model.py", 18);
  await code.tab("train.py").waitFor({ state: "hidden" });
  await code.page.keyboard.press("End");
  await code.page.keyboard.press("Enter");
  await code.page.keyboard.insertText("return scores.var()");
  await code.panel.locator("#summary", { hasText: "8 parameters reached" }).waitFor();
  assert.equal(await code.panel.locator("#problem:visible, #picture.stale").count(), 0);
});

step("a crash in a closed file shows at the call, and its fix is named and shown", "elsewhere", async () => {
  await code.open("fit.py");
  await code.problems(1);
  await code.hover("print(", "probe", "(layers.py:6)");
  await code.applyQuickFix("print(", "probe", "(layers.py:6)");
  await code.notified(/Fixed in layers\.py:6, and verified/);
  await code.page.locator(".tab.active.dirty", { hasText: "layers.py" }).waitFor();
  await code.focusedEditor.filter({ hasText: "detach()" }).waitFor();
  await code.until(code.line("detach()"), () => code.page.keyboard.press("Control+Z"), "hidden");
  await code.hover("return super", "numpy", "reached from fit.py:5");
});

step("a notebook has the commands in the palette, and a fix names its cell", "cells", async () => {
  await code.open("cells.ipynb");
  await code.problems(1);
  await code.applyQuickFix("print(", "hidden", "(cell 2, line 2)");
  await code.notified(/Fixed in cell 2, line 2/);
  await code.focusedEditor.filter({ hasText: "hidden.retain_grad()" }).waitFor();
  await code.placeCursor("* 2", "hidden");
  await code.command("gradsight: Probe This Line");
  await code.notified(/hidden.*MulBackward0/s);
  await code.placeCursor("spare", "spare");
  await code.command("Notebook: Delete Cell");
  await code.line("spare").waitFor({ state: "hidden" });
  await code.command("gradsight: Show Gradient Flow");
  await code.panel.locator("#title", { hasText: "hidden" }).waitFor();
});

step("an optimizer of unknown class is not described as a tensor", "optimizer", async () => {
  await code.open("unknown.py");
  await code.hover("loss =", "loss", "requires_grad");
  await code.placeCursor("optimizer =", "optimizer");
  await code.command("gradsight: Show Gradient Flow");
  await code.panel.locator("#title", { hasText: "loss.backward()" }).waitFor();
});

step(
  "a verification outlives a comment and a second choice; after an edit it is retried",
  "retry",
  async () => {
    const gate = path.join(project, "gate");
    const verifying = code.notification("Verifying the fix");
    async function typeWhileVerifying(text: string): Promise<void> {
      rmSync(gate, { force: true });
      await code.applyQuickFix("print(", "hidden", "Verify and fix");
      await verifying.waitFor();
      await code.applyQuickFix("print(", "hidden", "Verify and fix");
      await code.placeCursor("print(", "hidden");
      await code.page.keyboard.press("Control+Home");
      await code.page.keyboard.insertText(`${text}\n`);
      // An answer shows that the server has the edit before the verification ends.
      await code.hover("* 2", "hidden", "MulBackward0");
      writeFiles(project, { gate: "" });
    }
    async function revert(): Promise<void> {
      await code.until(code.line("hidden.retain_grad()"), () => code.command("File: Revert File"), "hidden");
      await code.command("Notifications: Clear All Notifications");
    }
    const log = () => readFileSync(code.logFile(), "utf8");
    await code.open("gated.py");
    const verdicts = log().split("verified on").length;
    await typeWhileVerifying("# a note");
    await code.line("hidden.retain_grad()").waitFor();
    await code.notified(/Fixed, and verified/);

    await revert();
    await typeWhileVerifying("size = 3");
    await code.answer(/not applied/, "Retry");
    await code.line("hidden.retain_grad()").waitFor();
    await code.notified(/Fixed, and verified/);

    await revert();
    rmSync(gate);
    await code.applyQuickFix("print(", "hidden", "Verify and fix");
    await verifying.waitFor();
    await code.command("gradsight: Restart Server");
    await verifying.waitFor({ state: "hidden" });
    await code.status(/probe on cpu/);
    // One for the comment, and two for the edit.
    await code.repeat(async () => assert.equal(log().split("verified on").length, verdicts + 3));
    assert.doesNotMatch(log(), /\[error\]/);
  },
);
