import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import * as path from "node:path";
import { test } from "node:test";
import { installed, scratchProject, VENV } from "./setup";

test("Neovim, set up as documented: diagnostic, hover, hints, lens and a verified fix", (context) => {
  const { scratch, project } = scratchProject();
  context.after(() => rmSync(scratch, { recursive: true }));
  const documented = /```lua\n(.*?)```/s.exec(readFileSync("../docs/editors.md", "utf8"))?.[1];
  const script = path.join(scratch, "test.lua");
  writeFileSync(script, `${documented}\n${readFileSync("test/e2e/neovim.lua", "utf8")}`);

  const PATH = [path.join(VENV, "bin"), process.env.PATH].join(path.delimiter);
  const env = { ...process.env, PATH, VIRTUAL_ENV: VENV, XDG_STATE_HOME: scratch, XDG_CACHE_HOME: scratch };
  const run = spawnSync(installed("nvim/bin/nvim"), ["--clean", "--headless", "-n", "-l", script], {
    cwd: project,
    env,
    encoding: "utf8",
    timeout: 400_000,
  });
  assert.equal(run.stdout, "done\n", run.stderr);
  assert.match(run.stderr, /verified on cpu/);
});
