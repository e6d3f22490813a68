// VS Code in a browser (code-server), with the built extension installed, driven as a user would.

import { type ChildProcess, execFileSync, spawn } from "node:child_process";
import { mkdirSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import * as path from "node:path";
import { type Browser, chromium, errors, type FrameLocator, type Locator, type Page } from "playwright-core";
import { installed, program, VSIX } from "./setup";

const TIMEOUT_MS = Number(process.env.GRADSIGHT_E2E_SECONDS ?? 180) * 1000;
export const GESTURE_MS = 8_000;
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
    await this.inExplorer(file, "Rename");
    await this.page.locator(".explorer-folders-view input").fill(name);
    await this.page.keyboard.press("Enter");
    await this.explorerRow(name).waitFor();
  }

  async remove(file: string): Promise<void> {
    await this.inExplorer(file, "Delete Permanently");
    await this.explorerRow(file).waitFor({ state: "hidden" });
  }

  /** Closes every editor without saving, and every notification. */
  async tidy(): Promise<void> {
    await this.page.keyboard.press("Escape");
    const tabs = this.page.locator(".tab");
    for (let count = await tabs.count(); count > 0; count--) {
      await tabs.first().click();
      await this.command("View: Revert and Close Editor");
      await tabs.nth(count - 1).waitFor({ state: "detached" });
    }
    await this.command("Notifications: Clear All Notifications");
  }

  /** Of the extension's output channel. */
  logFile(): string {
    const logs = path.join(this.scratch, "data/logs");
    const names = readdirSync(logs, { recursive: true, encoding: "utf8" });
    return path.join(logs, names.find((name) => name.endsWith("gradsight.log")) ?? "gradsight.log");
  }

  async open(file: string): Promise<void> {
    await this.explorerRow(file).dblclick();
    await this.page.locator(".tab.active", { hasText: file }).first().waitFor();
  }

  async switchTo(file: string): Promise<void> {
    await this.tab(file).click();
    await this.page.locator(".tab.active", { hasText: file }).first().waitFor();
  }

  async command(title: string): Promise<void> {
    const timeout = GESTURE_MS;
    // The palette closes when an editor or a webview that was still loading takes the focus.
    await repeat(async () => {
      await this.page.keyboard.press("F1");
      await this.page.locator(".quick-input-box input").fill(`>${title}`, { timeout });
      await this.choice(title).waitFor({ timeout });
    });
    await this.choice(title).click();
  }

  choice(label: string): Locator {
    return this.page.locator(".quick-input-list .monaco-list-row", { hasText: label }).first();
  }

  line(text: string | RegExp): Locator {
    return this.page.locator(".view-line:visible", { hasText: text }).first();
  }

  /** The middle of the first character of `word`, on the line that holds `text`. */
  async pointAt(text: string, word: string): Promise<[number, number]> {
    return this.line(text).evaluate((line, word) => {
      const texts = document.createTreeWalker(line, NodeFilter.SHOW_TEXT);
      for (let node = texts.nextNode(); node; node = texts.nextNode()) {
        const index = node.textContent?.indexOf(word) ?? -1;
        if (index >= 0) {
          const range = document.createRange();
          range.setStart(node, index);
          range.setEnd(node, index + 1);
          const box = range.getBoundingClientRect();
          return [box.x + box.width / 2, box.y + box.height / 2] as [number, number];
        }
      }
      throw new Error(`"${word}" is not on the line`);
    }, word);
  }

  /** Hovers over a word and waits for a card that holds `expected`. */
  hover(text: string, word: string, expected: string): Promise<Locator> {
    return this.summon(this.page.locator(".monaco-hover:visible", { hasText: expected }), async () =>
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

  async choose(entry: Locator): Promise<void> {
    while (!(await entry.getAttribute("class"))?.includes("focused")) {
      await this.page.keyboard.press("ArrowDown");
    }
    await this.page.keyboard.press("Enter");
  }

  notification(text: string | RegExp): Locator {
    return this.page.locator(".notification-toast", { hasText: text });
  }

  /** Opens the language status and returns gradsight's entry once it holds `expected`. */
  status(expected: string | RegExp): Promise<Locator> {
    return this.summon(this.page.locator(".hover-language-status", { hasText: expected }), () =>
      this.page.locator('[id="status.languageStatus"]').click(),
    );
  }

  async cursorOnLine(line: number, timeout = TIMEOUT_MS): Promise<void> {
    await this.page
      .locator('[id="status.editor.selection"]', { hasText: `Ln ${line},` })
      .waitFor({ timeout });
  }

  get panel(): FrameLocator {
    return this.page
      .frameLocator('iframe.webview.ready[src*="extensionId=gradsight.gradsight"]')
      .frameLocator("#active-frame");
  }

  async screenshot(name: string): Promise<void> {
    await this.page.screenshot({ path: path.join(SCREENSHOTS, `${name}.png`), animations: "disabled" });
  }

  /** A right click leaves the file's tab in the background. */
  private async inExplorer(file: string, action: string): Promise<void> {
    await this.explorerRow(file).click({ button: "right" });
    await this.page.locator(".monaco-menu .action-item", { hasText: action }).hover();
    await this.page.keyboard.press("Enter");
  }

  /** Repeats a gesture until it shows `wanted`: VS Code drops a pending hover or menu when the layout or a marker changes. */
  private async summon(wanted: Locator, gesture: () => Promise<void>): Promise<Locator> {
    await repeat(async () => {
      await this.page.mouse.move(200, 700);
      await this.page.keyboard.press("Escape");
      await gesture();
      await wanted.waitFor({ timeout: GESTURE_MS });
    });
    return wanted;
  }
}

export async function repeat(attempt: () => Promise<void>): Promise<void> {
  const deadline = Date.now() + TIMEOUT_MS;
  for (;;) {
    try {
      return await attempt();
    } catch (error) {
      if (Date.now() > deadline || !(error instanceof errors.TimeoutError)) {
        throw error;
      }
    }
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
