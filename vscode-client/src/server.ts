// Starts, restarts and stops the bundled language server.

import { createInterface } from "node:readline";
import type { Readable } from "node:stream";
import * as vscode from "vscode";
import {
  CloseAction,
  DidChangeConfigurationNotification,
  ErrorAction,
  type ErrorHandler,
  LanguageClient,
  type LanguageClientOptions,
  RevealOutputChannelOn,
  State,
  MessageType,
  ShowMessageNotification,
  type ShowMessageParams,
  WorkDoneProgressCancelNotification,
} from "vscode-languageclient/node";
import type { Environment } from "./environment";
import { hoverWithLinks } from "./hover";
import { type Interpreter, OLDEST_PYTHON } from "./interpreters";
import { PYTHON_DOCUMENTS, reveal } from "./places";
import { ProgressNotifications } from "./progress";
import { hiddenDocuments } from "./tabs";

const MAX_RESTARTS_AFTER_CRASH = 4;

export type Health = "starting" | "running" | "no Python" | "stopped";

/** The library shows a pop-up for every failure; the status item and the log say it here. */
class QuietClient extends LanguageClient {
  override error(message: string, data?: unknown): void {
    super.error(message, data, false);
  }
}

export class Server {
  private readonly changed = new vscode.EventEmitter<void>();
  /** Fires when the health or the settings change. */
  readonly onDidChange = this.changed.event;
  private readonly analysed = new vscode.EventEmitter<void>();
  /** Fires when the server has caught up with a change. */
  readonly onDidAnalyse = this.analysed.event;
  health: Health = "starting";
  private readonly progress = new ProgressNotifications(
    (token) => void this.running?.sendNotification(WorkDoneProgressCancelNotification.type, { token }),
  );
  private client?: LanguageClient;
  private python?: Interpreter;
  private hidden = "";
  private queue: Promise<void> = Promise.resolve();

  constructor(
    private readonly context: vscode.ExtensionContext,
    private readonly environment: Environment,
    private readonly log: vscode.LogOutputChannel,
  ) {}

  get running(): LanguageClient | undefined {
    return this.health === "running" ? this.client : undefined;
  }

  restart(): Promise<void> {
    return this.enqueue(async () => this.startOn(await this.environment.serverPython()));
  }

  /** Restarts only if another Python should run the server now; else the server rereads its settings. */
  reconfigure(): Promise<void> {
    return this.enqueue(async () => {
      const python = await this.environment.serverPython();
      if (python?.path !== this.python?.path) {
        return this.startOn(python);
      }
      await this.running?.sendNotification(DidChangeConfigurationNotification.type, { settings: null });
      this.changed.fire();
    });
  }

  stop(): Promise<void> {
    return this.enqueue(() => this.stopClient());
  }

  tellHidden(): void {
    const uris = hiddenDocuments();
    if (this.running && uris.join() !== this.hidden) {
      this.hidden = uris.join();
      void this.running.sendNotification("gradsight/didHide", { uris });
    }
  }

  private enqueue(step: () => Promise<void>): Promise<void> {
    this.queue = this.queue.then(step).catch((error) => {
      this.log.error(`The server failed: ${error}`);
      this.report("stopped");
    });
    return this.queue;
  }

  private async startOn(python: Interpreter | undefined): Promise<void> {
    await this.stopClient();
    this.python = python;
    if (!python) {
      this.report("no Python");
      void this.askForPython();
      return;
    }
    this.log.info(`Starting the server on ${python.path} (from ${python.source}).`);
    // Isolated mode and a working folder of our own keep the workspace's files off the server's import path.
    const executable = {
      command: python.path,
      args: ["-I", this.context.asAbsolutePath("python/launch.py")],
      options: { cwd: this.context.extensionPath },
    };
    const client = new QuietClient("gradsight", "gradsight", executable, this.options());
    client.onDidChangeState(({ newState }) => {
      if (client === this.client) {
        this.report(
          newState === State.Running ? "running" : newState === State.Starting ? "starting" : "stopped",
        );
      }
    });
    client.onNotification("gradsight/didAnalyse", () => this.analysed.fire());
    client.onNotification(ShowMessageNotification.type, (params) => void this.showAnswer(params));
    this.client = client;
    await client.start();
  }

  private async stopClient(): Promise<void> {
    const client = this.client;
    this.client = undefined;
    this.report("starting");
    await client?.dispose().catch((error) => this.log.warn(`The server did not stop cleanly: ${error}`));
  }

  private options(): LanguageClientOptions {
    return {
      documentSelector: PYTHON_DOCUMENTS,
      outputChannel: this.log,
      stdioOptions: { stdout: forwardLog, stderr: forwardLog },
      revealOutputChannelOn: RevealOutputChannelOn.Never,
      initializationOptions: { trusted: vscode.workspace.isTrusted, flowPanel: true },
      initializationFailedHandler: () => false,
      errorHandler: restartAfterCrashes(),
      middleware: {
        handleWorkDoneProgress: this.progress.handle,
        provideHover: (document, position, token) =>
          this.client && hoverWithLinks(this.client, document, position, token),
        window: {
          showDocument: async ({ uri, selection }) => {
            await (selection && reveal({ uri, range: selection }, { preview: false }));
            return { success: selection !== undefined };
          },
        },
        workspace: {
          configuration: ({ items }) => Promise.all(items.map(({ scopeUri }) => this.settings(scopeUri))),
        },
      },
    };
  }

  private async settings(scopeUri?: string | null): Promise<object> {
    const resource = scopeUri ? vscode.Uri.parse(scopeUri) : undefined;
    return {
      ...vscode.workspace.getConfiguration(undefined, resource).get<object>("gradsight"),
      python: this.environment.configuredPython(resource),
      defaultPython: await this.environment.projectPython(resource),
    };
  }

  private report(health: Health): void {
    this.health = health;
    this.progress.clear();
    this.hidden = "";
    this.tellHidden();
    this.changed.fire();
  }

  /** A notification without a button is cut to one line, which would hide the probe's evidence. */
  private async showAnswer({ type, message }: ShowMessageParams): Promise<void> {
    const show =
      type === MessageType.Info ? vscode.window.showInformationMessage : vscode.window.showWarningMessage;
    if (await show(message, "Show Logs")) {
      this.log.show();
    }
  }

  private async askForPython(): Promise<void> {
    const where = vscode.workspace.isTrusted ? "" : " outside this untrusted workspace";
    const choice = await vscode.window.showErrorMessage(
      `gradsight needs Python ${OLDEST_PYTHON} or later and found none${where}. Set gradsight.serverPython to one.`,
      "Open Settings",
      "Show Logs",
    );
    if (choice === "Open Settings") {
      await vscode.commands.executeCommand("workbench.action.openSettings", "gradsight.serverPython");
    } else if (choice === "Show Logs") {
      this.log.show();
    }
  }
}

/** The server logs to standard error, all of which the library would show as errors. */
function forwardLog(input: Readable, log: vscode.LogOutputChannel): void {
  createInterface({ input }).on("line", (line) =>
    line.startsWith("INFO ") ? log.info(line.replace(/^INFO \S+ /, "")) : log.error(line),
  );
}

function restartAfterCrashes(): ErrorHandler {
  let crashes = 0;
  return {
    error: () => ({ action: ErrorAction.Continue, handled: true }),
    closed: () => ({
      action: ++crashes <= MAX_RESTARTS_AFTER_CRASH ? CloseAction.Restart : CloseAction.DoNotRestart,
      handled: true,
    }),
  };
}
