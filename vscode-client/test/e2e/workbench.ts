// VS Code in a browser (code-server), with the built extension installed, driven as a user would.
// VS Code moves the focus, redraws lines and drops menus at any time, so each gesture is repeated until it
// has its effect. One that must not happen twice goes through `clickOnce`.

import assert, { AssertionError } from "node:assert/strict";
import { type ChildProcess, execFileSync, spawn } from "node:child_process";
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import * as path from "node:path";
import { type Browser, chromium, errors, type FrameLocator, type Locator, type Page } from "playwright-core";
import { installed, program, VSIX } from "./setup";

const TIMEOUT_MS = Number(process.env.GRADSIGHT_E2E_SECONDS ?? 180) * 1000;
const GESTURE_MS = 8_000;
const TOAST_BURST_MS = 800; // of the notifications within this time, VS Code shows only the first three
const SCREENSHOTS = "out/screenshots";

const QUIET_SETTINGS = {
  "workbench.startupEditor": "none",
  "workbench.enableExperiments": false,
  "workbench.colorTheme": "Default Dark Modern",
  "workbench.secondarySideBar.defaultVisibility": "hidden",
  "chat.disableAIFeatures": true,
  "files.autoSave": "off",
  "extensions.autoCheckUpdates": false,
  "extensions.ignoreRecommendations": true,
  "json.schemaDownload.enable": false,
  "git.enabled": false,
  "editor.minimap.enabled": false,
  "editor.stickyScroll.enabled": false,
  "editor.fontFamily": "DejaVu Sans Mono",
  "security.workspace.trust.startupPrompt": "never",
  "security.workspace.trust.banner": "never",
  "editor.occurrencesHighlight": "off",
  "explorer.confirmDelete": false,
  "files.enableTrash": false,
  // An editor or a webview that is still loading takes the focus.
  "workbench.quickOpen.closeOnFocusLost": false,
};

const OFFLINE_BROWSER = [
  "--disable-gpu",
  "--disable-quic",
  "--no-first-run",
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
  "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

interface Setup {
  extensions?: string[];
  settings?: object;
  /** Starts in Restricted Mode. */
  restricted?: boolean;
  PATH?: string;
}

export class Workbench {
  page!: Page;
  private browser?: Browser;
  private server?: ChildProcess;
  private timeout = TIMEOUT_MS;

  constructor(private readonly scratch: string) {}

  /** Opens a folder or a `.code-workspace` file. */
  async start(workspace: string, setup: Setup): Promise<void> {
    const { extensions = [], settings, restricted, PATH = process.env.PATH } = setup;
    const data = path.join(this.scratch, "data");
    mkdirSync(path.join(data, "User"), { recursive: true });
    writeFileSync(path.join(data, "User/settings.json"), JSON.stringify({ ...QUIET_SETTINGS, ...settings }));
    const { VIRTUAL_ENV, CONDA_PREFIX, ...inherited } = process.env;
    const homes = ["CONFIG", "DATA", "CACHE"].map((kind) => [
      `XDG_${kind}_HOME`,
      path.join(this.scratch, kind),
    ]);
    // With VSCODE_CLI, VS Code takes this environment rather than that of a login shell.
    const env = {
      ...inherited,
      ...Object.fromEntries(homes),
      EXTENSIONS_GALLERY: "{}",
      VSCODE_CLI: "1",
      PATH,
    };
    // The `code-server` wrapper would take whichever Node is on PATH.
    const node = installed("code-server/bin/node");
    const command = [
      installed("code-server/share/code-server/out/node/entry.js"),
      `--user-data-dir=${data}`,
      `--extensions-dir=${path.join(this.scratch, "extensions")}`,
    ];
    const installs = [VSIX, ...extensions].map((file) => `--install-extension=${file}`);
    execFileSync(node, [...command, ...installs], { env, stdio: "pipe" });
    const local = [
      "--bind-addr=127.0.0.1:0",
      "--auth=none",
      "--disable-telemetry",
      "--disable-update-check",
      "--disable-proxy",
      ...(restricted ? [] : ["--disable-workspace-trust"]),
    ];
    this.server = spawn(node, [...command, ...local], { env, detached: true });
    const address = await listeningAddress(this.server);

    this.browser = await chromium.launch({ executablePath: program("chromium"), args: OFFLINE_BROWSER });
    this.page = await this.browser.newPage({ viewport: { width: 1400, height: 860 } });
    this.page.setDefaultTimeout(TIMEOUT_MS);
    const kind = workspace.endsWith(".code-workspace") ? "workspace" : "folder";
    await this.page.goto(`${address}?${kind}=${encodeURIComponent(workspace)}`);
    await this.explorerRow(".py").waitFor();
  }

  async stop(): Promise<void> {
    await this.browser?.close();
    if (this.server?.pid && this.server.exitCode === null) {
      const ended = new Promise((resolve) => this.server?.once("exit", resolve));
      process.kill(-this.server.pid, "SIGKILL");
      await ended;
    }
    rmSync(this.scratch, { recursive: true, force: true, maxRetries: 5 });
  }

  explorerRow(file: string): Locator {
    return this.page.locator(".explorer-folders-view .monaco-list-row", { hasText: file }).first();
  }

  tab(file: string): Locator {
    return this.page.locator(".tab", { hasText: file }).first();
  }

  lens(title: RegExp): Locator {
    return this.page.locator(".codelens-decoration a:visible", { hasText: title }).first();
  }

  get squiggle(): Locator {
    return this.page.locator(".squiggly-warning:visible, .squiggly-error:visible").first();
  }

  /** Waits until the status bar counts so many errors and warnings. */
  async problems(count: number): Promise<void> {
    await this.page.waitForFunction((count) => {
      const numbers = document.getElementById("status.problems")?.textContent?.match(/\d+/g) ?? [];
      return Number(numbers[0]) + Number(numbers[1]) === count;
    }, count);
  }

  async rename(file: string, name: string): Promise<void> {
    const input = this.page.locator(".explorer-folders-view input");
    await this.until(this.explorerRow(name), async () => {
      await this.page.keyboard.press("Escape");
      await this.inExplorer(file, "Rename");
      await input.fill(name);
      await input.press("Enter");
    });
  }

  async remove(file: string): Promise<void> {
    await this.until(this.explorerRow(file), () => this.inExplorer(file, "Delete Permanently"), "hidden");
  }

  /** Deletes behind VS Code's back, and waits until the explorer's rows have stopped moving. */
  async removeFromDisk(file: string): Promise<void> {
    rmSync(file, { recursive: true });
    await this.until(this.explorerRow(path.basename(file)), () => this.command("Refresh Explorer"), "hidden");
  }

  /** Closes every editor without saving, and every notification. */
  async tidy(): Promise<void> {
    await this.page.keyboard.press("Escape");
    const tabs = this.page.locator(".tab");
    await this.repeat(async () => {
      for (let count; (count = await tabs.count()) > 0;) {
        await tabs.first().click();
        await this.command("View: Revert and Close Editor");
        await tabs.nth(count - 1).waitFor({ state: "detached" });
      }
    });
    await this.command("Notifications: Clear All Notifications");
  }

  /** Unlike `tidy`, this closes a modal editor too, and needs every file to be saved. */
  async closeAll(): Promise<void> {
    await this.until(this.tab(""), () => this.command("View: Close All Editors"), "hidden");
  }

  async saveAll(): Promise<void> {
    await this.until(this.page.locator(".tab.dirty").first(), () => this.command("File: Save All"), "hidden");
  }

  /** Of the extension's output channel. */
  logFile(): string {
    const logs = path.join(this.scratch, "data/logs");
    const names = readdirSync(logs, { recursive: true, encoding: "utf8" });
    return path.join(logs, names.find((name) => name.endsWith("gradsight.log")) ?? "gradsight.log");
  }

  /** The end of the log and all notifications, for the report of a failure. */
  async describe(): Promise<string> {
    const log = existsSync(this.logFile()) ? readFileSync(this.logFile(), "utf8") : "";
    const bar = await this.page.locator(".part.statusbar").innerText();
    await this.command("Notifications: Show Notifications");
    const notifications = await this.page.locator(".notifications-center .monaco-list-row").allInnerTexts();
    await this.command("Notifications: Hide Notifications");
    return [log.slice(-1500), bar.replaceAll("\n", " "), ...notifications].join("\n");
  }

  activeTab(file: string): Locator {
    return this.page.locator(".tab.active", { hasText: file }).first();
  }

  async open(file: string): Promise<void> {
    await this.until(this.activeTab(file), () => this.explorerRow(file).dblclick());
  }

  async switchTo(file: string): Promise<void> {
    await this.click(this.tab(file), this.activeTab(file));
  }

  /** Runs the command exactly once. */
  async command(title: string): Promise<void> {
    const input = this.page.locator(".quick-input-box input");
    await this.repeat(async () => {
      // A palette lists the commands that applied when it was opened.
      if (await input.isVisible()) {
        await input.press("Escape");
      }
      await this.page.keyboard.press("F1");
      await input.fill(`>${title}`);
      // Until the filter applies, the rows are those of the whole list and have no highlight.
      await this.clickOnce(this.choice(title).filter({ has: this.page.locator(".highlight") }), title);
    });
  }

  /** Clicks until that shows `effect`. A target that is redrawn during a click loses it. */
  async click(target: Locator, effect: Locator): Promise<void> {
    await this.until(effect, () => target.click());
  }

  /** Clicks a link to a line of code, until the cursor is there and has the focus. */
  async clickThrough(link: Locator, file: string, line: number): Promise<void> {
    await this.repeat(async () => {
      await link.click();
      await this.activeTab(file).waitFor();
      await this.cursorOnLine(line);
      await this.focusedEditor.waitFor();
    });
  }

  get focusedEditor(): Locator {
    return this.page.locator(".monaco-editor.focused").first();
  }

  /** Chooses from a list that an extension shows. */
  async choose(label: string): Promise<void> {
    await this.repeat(() => this.clickOnce(this.choice(label), label));
  }

  choice(label: string): Locator {
    return this.page.locator(".quick-input-list .monaco-list-row", { hasText: label }).first();
  }

  line(text: string | RegExp): Locator {
    return this.page.locator(".view-line:visible", { hasText: text }).first();
  }

  /** The middle of the first character of `word`, on the line that holds `text`. */
  private async pointAt(text: string, word: string): Promise<[number, number]> {
    const point = await this.line(text).evaluate((line, word) => {
      const texts = document.createTreeWalker(line, NodeFilter.SHOW_TEXT);
      for (let node = texts.nextNode(); node && line.isConnected; node = texts.nextNode()) {
        const index = node.textContent?.indexOf(word) ?? -1;
        if (index >= 0) {
          const range = document.createRange();
          range.setStart(node, index);
          range.setEnd(node, index + 1);
          const box = range.getBoundingClientRect();
          return [box.x + box.width / 2, box.y + box.height / 2] as [number, number];
        }
      }
      return undefined;
    }, word);
    assert.ok(point, `"${word}" is not on the line, or the line was redrawn`);
    return point;
  }

  /** Clicks on `word` until the cursor is there. A lens or a hint that arrives late moves the text. */
  async placeCursor(text: string, word: string): Promise<void> {
    await this.repeat(async () => {
      await this.page.mouse.move(200, 700);
      const point = await this.pointAt(text, word);
      await this.page.mouse.click(...point);
      await this.page.waitForFunction(([x, y]) => {
        const box = document.querySelector(".monaco-editor.focused .cursor")?.getBoundingClientRect();
        return box && Math.abs(box.x - x) < 8 && box.top < y && y < box.bottom;
      }, point);
      assert.deepEqual(await this.pointAt(text, word), point);
    });
  }

  /** Hovers over a word and waits for a card that holds `expected`. */
  hover(text: string, word: string, expected: string): Promise<Locator> {
    return this.summon(this.page.locator(".monaco-hover:visible", { hasText: expected }).first(), async () =>
      this.page.mouse.move(...(await this.pointAt(text, word)), { steps: 3 }),
    );
  }

  /** Clicks a link in the card of a word, until that shows `effect`. */
  followLink(text: string, word: string, link: string, effect: Locator): Promise<Locator> {
    return this.summon(effect, async () => {
      const card = await this.hover(text, word, link);
      await card.locator("a", { hasText: link }).first().click();
    });
  }

  /** Opens the quick fix menu on a word and returns the entry that holds `title`. */
  quickFix(text: string, word: string, title: string): Promise<Locator> {
    return this.summon(
      this.page.locator(".action-widget .monaco-list-row", { hasText: title }).first(),
      async () => {
        await this.page.mouse.click(...(await this.pointAt(text, word)));
        await this.page.keyboard.press("Control+.");
      },
    );
  }

  /** Chooses the entry exactly once. */
  async applyQuickFix(text: string, word: string, title: string): Promise<void> {
    await this.repeat(async () => this.clickOnce(await this.quickFix(text, word, title), title));
  }

  notification(text: string | RegExp): Locator {
    return this.page.locator(".notification-toast", { hasText: text }).first();
  }

  /** Waits for a notification, and then long enough for the next ones to be shown too. */
  async notified(text: string | RegExp): Promise<void> {
    await this.notification(text).waitFor();
    await this.page.waitForTimeout(TOAST_BURST_MS);
  }

  /** Presses a notification's button exactly once. */
  async answer(text: string | RegExp, button: string): Promise<void> {
    await this.notified(text);
    await this.repeat(() => this.clickOnce(this.notification(text).getByText(button), button));
  }

  /** Opens the language status and returns gradsight's entry once it holds `expected`. */
  status(expected: string | RegExp): Promise<Locator> {
    return this.summon(this.page.locator(".hover-language-status", { hasText: expected }), () =>
      this.page.locator('[id="status.languageStatus"]').click(),
    );
  }

  async cursorOnLine(line: number): Promise<void> {
    await this.page.locator('[id="status.editor.selection"]', { hasText: `Ln ${line},` }).waitFor();
  }

  get panel(): FrameLocator {
    return this.page
      .frameLocator('iframe.webview.ready[src*="extensionId=gradsight.gradsight"]')
      .frameLocator("#active-frame");
  }

  async screenshot(name: string): Promise<void> {
    await this.page.screenshot({ path: path.join(SCREENSHOTS, `${name}.png`), animations: "disabled" });
  }

  /** Tries until no wait runs out and no assertion fails. Within an attempt, each wait is short. */
  async repeat(attempt: () => Promise<void>): Promise<void> {
    const deadline = Date.now() + TIMEOUT_MS;
    const outer = this.timeout;
    this.page.setDefaultTimeout((this.timeout = GESTURE_MS));
    try {
      for (;;) {
        try {
          return await attempt();
        } catch (error) {
          const mayPass = error instanceof errors.TimeoutError || error instanceof AssertionError;
          if (!mayPass || Date.now() > deadline) {
            throw error;
          }
          await this.page.waitForTimeout(100);
        }
      }
    } finally {
      this.page.setDefaultTimeout((this.timeout = outer));
    }
  }

  /** Repeats a gesture until `effect` has the state. An effect that comes late spares the next gesture. */
  async until(
    effect: Locator,
    gesture: () => Promise<void>,
    state: "visible" | "hidden" = "visible",
  ): Promise<void> {
    let attempts = 0;
    await this.repeat(async () => {
      if (attempts++ === 0 || (await effect.isVisible()) !== (state === "visible")) {
        await gesture();
      }
      await effect.waitFor({ state });
    });
  }

  /** Checks and clicks in one turn of the page, so a failure means that nothing was clicked. */
  private async clickOnce(target: Locator, label: string): Promise<void> {
    await target.waitFor();
    const clicked = await target.evaluate((element: HTMLElement, label) => {
      // Lists reuse their rows for other entries.
      const isThere = element.checkVisibility() && element.textContent.includes(label);
      if (isThere) {
        element.click();
      }
      return isThere;
    }, label);
    assert.ok(clicked, `"${label}" went before it was clicked`);
  }

  /** A right click leaves the file's tab in the background. */
  private async inExplorer(file: string, action: string): Promise<void> {
    await this.explorerRow(file).click({ button: "right" });
    // A menu ignores a button that is released in its first 100 ms.
    await this.page.locator(".monaco-menu .action-item", { hasText: action }).click({ delay: 300 });
  }

  /** For a hover or a menu, which VS Code drops when the layout or a marker changes. */
  private async summon(wanted: Locator, gesture: () => Promise<void>): Promise<Locator> {
    await this.until(wanted, async () => {
      await this.page.mouse.move(200, 700);
      await this.page.keyboard.press("Escape");
      await gesture();
    });
    return wanted;
  }
}

function listeningAddress(server: ChildProcess): Promise<string> {
  return new Promise((resolve, reject) => {
    let output = "";
    const read = (chunk: Buffer) => {
      output += chunk;
      const address = /listening on (http:\S+)\s/.exec(output)?.[1];
      if (address) {
        resolve(address);
      }
    };
    server.stdout?.on("data", read);
    server.stderr?.on("data", read);
    server.once("exit", () => reject(new Error(`code-server ended:\n${output}`)));
  });
}
