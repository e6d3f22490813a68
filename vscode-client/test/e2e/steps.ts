// Tests that share one VS Code session.

import assert from "node:assert/strict";
import { test } from "node:test";
import type { Workbench } from "./workbench";

/** Each leaves a screenshot in out/screenshots, whether it passes or not. */
type Step = (name: string, picture: string, body: () => Promise<void>) => void;

/** CI keeps the output and no screenshot, so a failure also prints what VS Code had to say. */
async function run(code: Workbench, picture: string, body: () => Promise<void>): Promise<void> {
  try {
    await body().finally(() => code.screenshot(picture));
  } catch (error) {
    console.error(await code.describe().catch(String));
    throw error;
  }
}

/** Steps that build on each other. */
export function inOrder(code: Workbench): Step {
  let failed: string | undefined;
  return (name, picture, body) =>
    void test(name, async () => {
      assert.ok(!failed, `it builds on the step that failed: ${failed}`);
      failed = name;
      await run(code, picture, body);
      failed = undefined;
    });
}

/** Steps that each start with no editor open and no problem listed. */
export function apart(code: Workbench): Step {
  return (name, picture, body) =>
    void test(name, async () => {
      await code.tidy();
      await code.problems(0);
      await run(code, picture, body);
    });
}
