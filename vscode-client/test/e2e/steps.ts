// Tests that share one VS Code session.

import assert from "node:assert/strict";
import { test } from "node:test";
import type { Workbench } from "./workbench";

/** Each leaves a screenshot in out/screenshots, whether it passes or not. */
type Step = (name: string, picture: string, body: () => Promise<void>) => void;

/** Steps that build on each other. */
export function inOrder(code: Workbench): Step {
  let failed: string | undefined;
  return (name, picture, body) =>
    void test(name, async () => {
      assert.ok(!failed, `it builds on the step that failed: ${failed}`);
      failed = name;
      await body().finally(() => code.screenshot(picture));
      failed = undefined;
    });
}

/** Steps that each start with no editor open. */
export function apart(code: Workbench): Step {
  return (name, picture, body) =>
    void test(name, async () => {
      await code.tidy();
      await body().finally(() => code.screenshot(picture));
    });
}
