// Shows the probe's progress as a notification. The library puts it in the status bar, with no Cancel button.

import * as vscode from "vscode";
import type { Middleware, ProgressToken } from "vscode-languageclient/node";

type Handler = NonNullable<Middleware["handleWorkDoneProgress"]>;

export class ProgressNotifications {
  private readonly shown = new Map<ProgressToken, { report(message?: string): void; end(): void }>();

  constructor(private readonly cancel: (token: ProgressToken) => void) {}

  readonly handle: Handler = (token, step, next) => {
    if (step.kind === "begin") {
      const options = {
        location: vscode.ProgressLocation.Notification,
        title: step.title,
        cancellable: step.cancellable,
      };
      void vscode.window.withProgress(options, (progress, cancellation) => {
        cancellation.onCancellationRequested(() => this.cancel(token));
        return new Promise<void>((end) =>
          this.shown.set(token, { report: (message) => progress.report({ message }), end }),
        );
      });
    } else if (step.kind === "report") {
      this.shown.get(token)?.report(step.message);
    } else {
      this.shown.get(token)?.end();
      this.shown.delete(token);
      next(token, step);
    }
  };

  /** For when the server is gone, and will end none of them. */
  clear(): void {
    this.shown.forEach(({ end }) => end());
    this.shown.clear();
  }
}
