// The "Gradient Flow" side panel: asks the server for the flow, and again after each edit.

import { randomUUID } from "node:crypto";
import * as vscode from "vscode";
import {
  LSPErrorCodes,
  type Position,
  RequestType,
  type TextDocumentIdentifier,
} from "vscode-languageclient/node";
import type { FlowResult, FromPanel, Target, ToPanel } from "./flow";
import { afterEdit, reveal } from "./places";
import type { Server } from "./server";

const FlowRequest = new RequestType<
  { textDocument: TextDocumentIdentifier; position: Position; orLast: boolean },
  FlowResult | null,
  void
>("gradsight/flow");

export class FlowPanel implements vscode.Disposable {
  private panel?: vscode.WebviewPanel;
  /** It outlives its document: a preview tab closes as soon as a box leads to another file. */
  private anchor?: { uri: string; position: vscode.Position };
  private column?: vscode.ViewColumn;
  private fresh = true;
  private latestRequest = 0;
  private readonly subscriptions: vscode.Disposable;

  constructor(
    private readonly extensionUri: vscode.Uri,
    private readonly server: Server,
    private readonly log: vscode.LogOutputChannel,
  ) {
    this.subscriptions = vscode.Disposable.from(
      vscode.workspace.onDidChangeTextDocument((event) => this.follow(event)),
      server.onDidAnalyse(() => this.refresh()),
    );
  }

  async show({ uri, position }: Target): Promise<void> {
    this.column =
      vscode.window.activeNotebookEditor?.viewColumn ?? vscode.window.activeTextEditor?.viewColumn;
    this.anchorAt(uri, position);
    this.fresh = true;
    if (this.panel) {
      this.panel.reveal(undefined, true);
      await this.refresh();
    } else {
      this.panel = this.create();
    }
  }

  dispose(): void {
    this.subscriptions.dispose();
    this.panel?.dispose();
  }

  private create(): vscode.WebviewPanel {
    const assets = vscode.Uri.joinPath(this.extensionUri, "dist");
    const panel = vscode.window.createWebviewPanel(
      "gradsight.flow",
      "Gradient Flow",
      { viewColumn: vscode.ViewColumn.Beside, preserveFocus: true },
      { enableScripts: true, localResourceRoots: [assets], retainContextWhenHidden: true },
    );
    panel.iconPath = vscode.Uri.joinPath(this.extensionUri, "media/icon.png");
    panel.webview.html = page(panel.webview, assets);
    panel.webview.onDidReceiveMessage((message: FromPanel) =>
      message.type === "ready"
        ? this.refresh()
        : reveal(message.place, { viewColumn: this.column ?? vscode.ViewColumn.One }),
    );
    panel.onDidDispose(() => (this.panel = this.anchor = undefined));
    return panel;
  }

  private anchorAt(uri: string, { line, character }: Position): void {
    this.anchor = { uri, position: new vscode.Position(line, character) };
  }

  private follow({ document, contentChanges }: vscode.TextDocumentChangeEvent): void {
    if (this.anchor?.uri === document.uri.toString()) {
      this.anchor.position = contentChanges.reduce(afterEdit, this.anchor.position);
    }
  }

  private async refresh(): Promise<void> {
    const client = this.server.running;
    if (!this.anchor) {
      return;
    }
    const request = ++this.latestRequest;
    const { uri, position } = this.anchor;
    let result: FlowResult | null = { flow: null, problem: "The gradsight server is not running." };
    if (client) {
      const params = { textDocument: { uri }, position: client.code2ProtocolConverter.asPosition(position) };
      result = await client.sendRequest(FlowRequest, { ...params, orLast: this.fresh }).catch((error) => {
        if (error.code === LSPErrorCodes.ContentModified) {
          return null;
        }

        this.log.error(`The gradient flow failed: ${error}`);
        return { flow: null, problem: "gradsight failed to work out this flow; its log has the details." };
      });
    }
    // Null means that an edit overtook the request; another refresh follows.
    if (result && request === this.latestRequest) {
      const message: ToPanel = { ...result, fresh: this.fresh };
      if (this.fresh && result.anchor) {
        this.anchorAt(result.anchor.uri, result.anchor.range.start);
      }
      this.fresh = false;
      await this.panel?.webview.postMessage(message);
    }
  }
}

function page(webview: vscode.Webview, assets: vscode.Uri): string {
  const nonce = randomUUID();
  const asset = (name: string) => webview.asWebviewUri(vscode.Uri.joinPath(assets, name));
  return `<!DOCTYPE html>
<html lang="en">
<head>
  <meta charset="UTF-8">
  <meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src ${webview.cspSource}; script-src 'nonce-${nonce}';">
  <link rel="stylesheet" href="${asset("panel.css")}">
  <title>Gradient Flow</title>
</head>
<body>
  <header>
    <div><h1 id="title"></h1><p id="summary"></p><p id="assumes"></p></div>
    <nav>
      <button id="zoom-out" title="Zoom out" aria-label="Zoom out">−</button>
      <button id="zoom-in" title="Zoom in" aria-label="Zoom in">+</button>
      <button id="fit" title="Fit the picture to the panel">Fit</button>
    </nav>
  </header>
  <p id="problem" role="status" hidden></p>
  <svg id="canvas">
    <defs>
      <marker id="arrow" viewBox="0 0 8 8" refX="7" refY="4" markerWidth="8" markerHeight="8" markerUnits="userSpaceOnUse" orient="auto">
        <path d="M0 0L8 4L0 8z"/>
      </marker>
    </defs>
    <g id="picture"></g>
  </svg>
  <footer id="legend"></footer>
  <script nonce="${nonce}" src="${asset("panel.js")}"></script>
</body>
</html>`;
}
