import * as vscode from "vscode";
import { Environment } from "./environment";
import { Server } from "./server";
import { createStatusItem } from "./status";

let server: Server | undefined;

export async function activate(context: vscode.ExtensionContext): Promise<void> {
  const log = vscode.window.createOutputChannel("gradsight", { log: true });
  const environment = new Environment(log);
  const started = new Server(context, environment, log, {});
  server = started;

  context.subscriptions.push(
    log,
    environment,
    createStatusItem(started),
    vscode.commands.registerCommand("gradsight.restart", () => started.restart()),
    vscode.commands.registerCommand("gradsight.showLogs", () => log.show()),
    environment.onDidChange(() => started.reconfigure()),
    vscode.workspace.onDidChangeConfiguration((event) => {
      if (event.affectsConfiguration("gradsight")) {
        void started.reconfigure();
      }
    }),
    vscode.workspace.onDidGrantWorkspaceTrust(() => started.restart()),
  );
  await started.restart();
}

export async function deactivate(): Promise<void> {
  await server?.stop();
}
