import * as vscode from "vscode";
import { Environment } from "./environment";
import type { Target } from "./flow";
import { SHOW_FLOW } from "./hover";
import { FlowPanel } from "./panel";
import { cursor } from "./places";
import { Runs } from "./run";
import { Server } from "./server";
import { createStatusItem } from "./status";
import { onDidChangeHidden } from "./tabs";
import { ParametersView } from "./view";

let server: Server | undefined;

export async function activate(context: vscode.ExtensionContext): Promise<void> {
  const log = vscode.window.createOutputChannel("gradsight", { log: true });
  const environment = new Environment(log);
  const started = new Server(context, environment, log);
  const panel = new FlowPanel(context.extensionUri, started, log);
  const view = new ParametersView(started);
  const runs = new Runs(started, context.workspaceState);
  server = started;

  // The lens passes its document, where a menu passes a URI or nothing.
  const runCommand = (asksAgain: boolean) => (given?: unknown) => {
    const uri = typeof given === "string" ? given : (cursor()?.uri ?? view.uri);
    return uri && runs.run(uri, asksAgain);
  };

  context.subscriptions.push(
    log,
    environment,
    panel,
    view,
    createStatusItem(started, environment),
    onDidChangeHidden(() => started.tellHidden()),
    // A menu passes the file's URI where the lens and the hover pass a target.
    vscode.commands.registerCommand(SHOW_FLOW, (given?: Target | vscode.Uri) => {
      const target = given && "position" in given ? given : cursor();
      return target && panel.show(target);
    }),
    vscode.commands.registerCommand("gradsight.probeCursorLine", () => {
      const target = cursor();
      return (
        target && vscode.commands.executeCommand("gradsight.probeLine", target.uri, target.position.line)
      );
    }),
    vscode.commands.registerCommand("gradsight.runAndCheck", runCommand(false)),
    vscode.commands.registerCommand("gradsight.chooseAndRun", runCommand(true)),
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
