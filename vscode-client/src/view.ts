// The "Parameters" view: the model of the program that the active file belongs to, with the state of each part.

import * as vscode from "vscode";
import { RequestType, type TextDocumentIdentifier } from "vscode-languageclient/node";
import {
  fixes,
  foremost,
  gradientNorm,
  isFaulty,
  isMixed,
  type Overview,
  type Part,
  states,
  tree,
} from "./parameters";
import { cursor, reveal } from "./places";
import type { Server } from "./server";

export const OverviewRequest = new RequestType<
  { textDocument: TextDocumentIdentifier },
  Overview | null,
  void
>("gradsight/parameters");

const REVEAL = "gradsight.revealPart";
const ICONS: Record<string, [string, string]> = {
  trains: ["pass", "testing.iconPassed"],
  frozen: ["lock", "charts.blue"],
  unknown: ["question", "descriptionForeground"],
};
const FAULT_ICON: [string, string] = ["warning", "list.warningForeground"];

export class ParametersView implements vscode.TreeDataProvider<Part>, vscode.Disposable {
  private readonly changed = new vscode.EventEmitter<void>();
  readonly onDidChangeTreeData = this.changed.event;
  private readonly view = vscode.window.createTreeView("gradsight.parameters", { treeDataProvider: this });
  private readonly subscriptions: vscode.Disposable;
  private overview: Overview | null = null;
  private latestRequest = 0;
  /** The Python document that was active last. The view stays on it while something else has the focus. */
  uri?: string;

  constructor(private readonly server: Server) {
    const refresh = () => this.refresh();
    this.subscriptions = vscode.Disposable.from(
      this.changed,
      this.view,
      server.onDidAnalyse(refresh),
      server.onDidChange(refresh),
      vscode.window.onDidChangeActiveTextEditor(refresh),
      vscode.window.onDidChangeActiveNotebookEditor(refresh),
      vscode.commands.registerCommand(REVEAL, (part: Part) => reveal(foremost(part).place)),
      vscode.commands.registerCommand("gradsight.fixPart", fix),
    );
  }

  dispose(): void {
    this.subscriptions.dispose();
  }

  getChildren(part?: Part): Part[] {
    return part?.children ?? tree(this.overview?.parameters ?? []);
  }

  getTreeItem(part: Part): vscode.TreeItem {
    const { Collapsed, Expanded, None } = vscode.TreeItemCollapsibleState;
    const opens = isMixed(part) || !part.name.includes(".");
    const { state, reason, place } = foremost(part);
    const [icon, color] = ICONS[state] ?? FAULT_ICON;
    const norm = gradientNorm(part);
    const gradient = norm !== null && `|grad| ${Number(norm.toPrecision(2))}`;
    const elements = part.parameters.reduce((sum, { elements }) => sum + (elements ?? 0), 0);
    const joined = (separator: string, ...words: unknown[]) => words.filter(Boolean).join(separator);
    return {
      // A part opens by itself when its parameters come to differ.
      id: `${part.name} ${opens}`,
      label: part.label,
      description: isMixed(part) ? states(part) : joined(" · ", state, reason, gradient),
      tooltip: joined(
        "\n",
        `${part.name}: ${states(part)}`,
        joined(": ", place.name, reason),
        joined(", ", elements && `${elements.toLocaleString()} elements`, gradient),
      ),
      iconPath: new vscode.ThemeIcon(icon, new vscode.ThemeColor(color)),
      collapsibleState: part.children.length === 0 ? None : opens ? Expanded : Collapsed,
      contextValue: fixes(part).length ? "fixable" : undefined,
      command: { title: "Go to the Line Responsible", command: REVEAL, arguments: [part] },
    };
  }

  private async refresh(): Promise<void> {
    const request = ++this.latestRequest;
    const uri = (this.uri = cursor()?.uri ?? this.uri);
    const client = this.server.running;
    const overview =
      client && uri
        ? await client.sendRequest(OverviewRequest, { textDocument: { uri } }).catch(() => null)
        : null;
    if (request === this.latestRequest && JSON.stringify(overview) !== JSON.stringify(this.overview)) {
      this.show(overview);
    }
  }

  private show(overview: Overview | null): void {
    this.overview = overview;
    const parameters = overview?.parameters ?? [];
    const trains = parameters.length > 0 || Boolean(overview?.programs.length);
    void vscode.commands.executeCommand("setContext", "gradsight.trains", trains);
    if (trains) {
      // The view appears with the first program that trains, and then stays.
      void vscode.commands.executeCommand("setContext", "gradsight.hasTrained", true);
    }
    const value = parameters.filter(isFaulty).length;
    const isUnsure = parameters.some(({ state }) => state === "unknown");
    this.view.message = (overview?.source ?? "") + (isUnsure ? " A run will settle what is unknown." : "");
    this.view.badge = {
      value,
      tooltip: `${value} ${value === 1 ? "parameter does" : "parameters do"} not train`,
    };
    this.changed.fire();
  }
}

async function fix(part: Part): Promise<void> {
  const items = fixes(part).map((one) => ({ label: one.title, ...one }));
  const chosen = items.length > 1 ? await vscode.window.showQuickPick(items, { title: part.name }) : items[0];
  if (chosen) {
    await reveal(chosen.place, { preview: false });
    await vscode.commands.executeCommand(chosen.command, ...chosen.arguments);
  }
}
