// Adds the extension's own links below the server's hover card.

import * as vscode from "vscode";
import { type Hover, HoverRequest, type LanguageClient } from "vscode-languageclient/node";
import type { Target } from "./flow";

export const SHOW_FLOW = "gradsight.showFlow";

/** The card quotes the user's source, so it stays untrusted; only the separate line of links may run a command. */
export async function hoverWithLinks(
  client: LanguageClient,
  document: vscode.TextDocument,
  position: vscode.Position,
  token: vscode.CancellationToken,
): Promise<vscode.Hover | undefined> {
  const params = client.code2ProtocolConverter.asTextDocumentPositionParams(document, position);
  const answer: (Hover & { onTensor?: boolean }) | null = await client
    .sendRequest(HoverRequest.type, params, token)
    .catch((error) => client.handleFailedRequest(HoverRequest.type, token, error, null));
  const hover = client.protocol2CodeConverter.asHover(answer);
  if (hover && answer?.onTensor) {
    const target: Target = { uri: params.textDocument.uri, position: params.position };
    // VS Code decodes the query twice, which would spoil the escapes in the file's URI.
    const query = encodeURIComponent(JSON.stringify([target]).replaceAll("%", "\\u0025"));
    const links = new vscode.MarkdownString(`[Show Gradient Flow](<command:${SHOW_FLOW}?${query}>)`);
    links.isTrusted = { enabledCommands: [SHOW_FLOW] };
    hover.contents.push(links);
  }
  return hover;
}
